#include "targets/cpu/runner.h"

#include <cmath>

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
  if (next.empty()) return {};
  const NextBlock& block = *compiled.call.next_block;
  return kt_aim(
      resolve(compiled.next_block, box),
      {resolve(compiled.next_block, next), next[block.run_var].size() * block.element_bytes,
       block.other_var == kNone ? 1 : next[block.other_var].size(), block.other_bytes.value()},
      block.reading, plan_.machine.spec().sram_bytes);
}

void BlockRunner::run(const CompiledCall& compiled, BoxView box, bool fresh, BoxView next) {
  const KernelCall& call = compiled.call;
  int64_t* words = &words_[compiled.first_word];
  for (const KernelAxis axis : {kM, kN, kK})
    words[axis] = call.dims[axis] == kNone ? 1 : box[call.dims[axis]].size();
  const kt_prefetch ahead = aim(compiled, box, next);
  words[kAheadRunLines] = ahead.run_lines;
  words[kAheadRuns] = ahead.runs;
  words[kAheadStride] = ahead.stride;
  words[kAheadPartBytes] = ahead.part_bytes;
  const auto call_at = [&](BoxView corner) {
    for (const auto& [word, address] : compiled.operands) words[word] = resolve(address, corner);
    if (ahead.distance != 0)
      words[kAheadAddress] = resolve(compiled.next_block, corner) + ahead.distance;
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
  if (!calls.plain) return scatter(*stage_.program.code[position].as<Compute>(), box, fresh);
  run(unmasked ? *calls.unmasked : *calls.plain, box, fresh, next);
}

void BlockRunner::copy(int position, BoxView region) {
  run(*kernels_.calls[position].plain, region, true);
}

void merge_slot(Op op, DType type, void* accumulator, const void* incoming, int64_t bytes) {
  const int64_t count = bytes / element_bytes(type);
  if (is_float(type))
    return merge_as(op, static_cast<float*>(accumulator), static_cast<const float*>(incoming),
                    count);
  merge_as(op, static_cast<int64_t*>(accumulator), static_cast<const int64_t*>(incoming), count);
}

}  // namespace kintile::cpu
