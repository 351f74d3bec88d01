#include "targets/cpu/runner.h"

#include <cmath>

#include "targets/cpu/export/kintile_top.h"
#include "targets/cpu/replay.h"

namespace kintile::cpu {
namespace {

template <typename T>
void merge_as(Op op, T* accumulator, const T* incoming, int64_t count) {
  if (op == Op::Add) {
    // Padding holds anything, so integers must wrap.
    using Wrapping = std::conditional_t<std::is_integral_v<T>, uint64_t, T>;
#pragma omp simd
    for (int64_t at = 0; at < count; ++at)
      accumulator[at] = static_cast<T>(static_cast<Wrapping>(accumulator[at]) +
                                       static_cast<Wrapping>(incoming[at]));
    return;
  }
  for (int64_t at = 0; at < count; ++at) {
    const T value = incoming[at];
    if (std::isnan(value) ||
        (op == Op::Maximum ? value > accumulator[at] : value < accumulator[at]))
      accumulator[at] = value;
  }
}

}  // namespace

bool step_through(Box& corner, BoxView box, const std::vector<int>& dims) {
  for (auto dim = dims.rbegin(); dim != dims.rend(); ++dim) {
    if (++corner[*dim].begin < box[*dim].end) return true;
    corner[*dim].begin = box[*dim].begin;
  }
  return false;
}

std::vector<int> listed(VarSet vars) {
  std::vector<int> list;
  for (const int var : Members{vars}) list.push_back(var);
  return list;
}

BlockRunner::BlockRunner(const Plan& plan, size_t stage, const PlanKernels& kernels,
                         std::span<const double> params)
    : plan_(plan),
      stage_(plan.stages[stage]),
      kernels_(kernels.of_stage(stage)),
      origins_(stage_.program.buffers.size() + plan.pipeline.tensors.size()),
      words_(kernels_.words) {
  for (const auto& [word, node] : kernels_.param_words)
    words_[word] = uniform_word(stage_.program.graph, node, params);
}

kt_prefetch BlockRunner::aim(const CompiledCall& compiled, BoxView box, BoxView next) const {
  static_assert(KT_LINE_BYTES == kLineBytes && KT_PREFETCH_PARTS == kAheadParts);
  if (!compiled.call.next_block) return {};
  const NextBlock& block = *compiled.call.next_block;
  const bool is_by_box = block.box_var != kNone && box[block.box_var].size() > 1;
  if (is_by_box) next = box;
  if (next.empty()) return {};
  // Where the next box lies is looked up for each call, and any distance stands in for that.
  const int64_t then = compiled.next_block.by_steps(next, origins_.data());
  return kt_aim(is_by_box ? then - kLineBytes : compiled.next_block.by_steps(box, origins_.data()),
                {then, compiled.call.extent_of(block.run_var, next) * block.element_bytes,
                 compiled.call.extent_of(block.other_var, next), block.other_bytes.value()},
                block.reading, plan_.machine.spec().sram_bytes);
}

void BlockRunner::run(const CompiledCall& compiled, BoxView box, bool fresh, BoxView next) {
  const KernelCall& call = compiled.call;
  int64_t* words = &words_[compiled.first_word];
  for (const KernelAxis axis : {kM, kN, kK}) words[axis] = call.extent_of(call.dims[axis], box);
  const kt_prefetch ahead = aim(compiled, box, next);
  words[kAheadRunLines] = ahead.run_lines;
  words[kAheadRuns] = ahead.runs;
  words[kAheadStride] = ahead.stride;
  words[kAheadPartBytes] = ahead.part_bytes;
  const auto call_at = [&](BoxView corner) {
    for (const auto& [word, address] : compiled.operands) words[word] = resolve(address, corner);
    if (const int var = ahead.distance == 0 ? kNone : call.next_block->box_var;
        var != kNone && box[var].size() > 1) {
      next_corner_ = corner_;
      if (!step_through(next_corner_, box, call.outer_reduced))
        step_through(next_corner_, box, call.outer_kept);
      words[kAheadAddress] = resolve(compiled.next_block, next_corner_);
    } else if (ahead.distance != 0) {
      words[kAheadAddress] = resolve(compiled.next_block, corner) + ahead.distance;
    }
    if (replayer && replayer->is_noting())
      replayer->note(compiled.function, {words, call.words.size()});
    compiled.function(words);
  };
  const auto is_single = [&](int var) { return box[var].size() == 1; };
  if (std::ranges::all_of(call.outer_kept, is_single) &&
      std::ranges::all_of(call.outer_reduced, is_single)) {
    words[kIsFresh] = fresh ? 1 : 0;
    return call_at(box);
  }
  corner_.assign(box.begin(), box.end());
  do {
    words[kIsFresh] = fresh ? 1 : 0;
    do {
      call_at(corner_);
      words[kIsFresh] = 0;
    } while (step_through(corner_, box, call.outer_reduced));
  } while (step_through(corner_, box, call.outer_kept));
}

void BlockRunner::compute(int position, BoxView box, bool fresh, bool unmasked, BoxView next) {
  const StageKernels::Pair& calls = kernels_.calls[position];
  if (calls.plain) return run(unmasked ? *calls.unmasked : *calls.plain, box, fresh, next);
  const Compute& own = *stage_.program.code[position].as<Compute>();
  own.is_scatter() ? scatter(own, box, fresh) : keep_top(own, box, fresh);
}

void BlockRunner::keep_top(const Compute& compute, BoxView box, bool fresh) const {
  const int rank = compute.as<Compute::Top>()->rank;
  const int along = *Members{std::bit_floor(compute.reduced())};
  const FixedAddress& out = kernels_.buffers[compute.out];
  const FixedAddress& keys = kernels_.buffers[compute.operands[0].second];
  const std::vector<int> rows = listed(compute.kept & ~bit(rank));
  const std::vector<int> lines = listed(compute.reduced() & ~bit(along));
  Box corner(box.begin(), box.end());
  do {
    const kt_keys kept{resolve(out, corner), box[rank].size(), out.bytes_along(rank)};
    if (fresh) kt_clear_keys(kept);
    do {
      kt_keep_greatest(kept, {resolve(keys, corner), box[along].size(), keys.bytes_along(along)});
    } while (step_through(corner, box, lines));
  } while (step_through(corner, box, rows));
}

void BlockRunner::copy(int position, BoxView region) {
  run(*kernels_.calls[position].plain, region, true);
}

void merge_slot(const StagePlan& stage, const Reduce& reduce, void* accumulator,
                const void* incoming) {
  const Buffer& buffer = stage.program.buffers[reduce.buffer];
  const BufferMemory& memory = stage.memory[reduce.buffer];
  const auto bytes = static_cast<int64_t>(memory.slot_bytes);
  if (reduce.rank != kNone) {
    int64_t pitch = bytes;
    for (size_t axis = 0; axis < buffer.axes.size(); ++axis) {
      if (!has(buffer.axes[axis].form.vars(), reduce.rank))
        pitch = std::min(pitch, memory.strides[axis] * element_bytes(buffer.type));
    }
    return kt_top_integers(accumulator, incoming,
                           {bytes, stage.program.graph.vars[reduce.rank].size, pitch});
  }
  const Op op = reduce.op;
  const DType type = buffer.type;
  const int64_t count = bytes / element_bytes(type);
  if (is_float(type))
    return merge_as(op, static_cast<float*>(accumulator), static_cast<const float*>(incoming),
                    count);
  merge_as(op, static_cast<int64_t*>(accumulator), static_cast<const int64_t*>(incoming), count);
}

}  // namespace kintile::cpu
