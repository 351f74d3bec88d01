#include "targets/cpu/runner.h"

#include <cmath>

#include "targets/cpu/host_layout.h"
#include "targets/cpu/kernel_cache.h"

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

PlanKernels::PlanKernels(const Plan& plan) {
  std::vector<const KernelSpec*> specs;
  std::vector<KernelFunction*> slots;
  for (const StagePlan& stage : plan.stages) {
    std::vector<CompiledCalls>& compiled = stages_.emplace_back();
    for (InstructionCalls& calls : choose_calls(plan.view(stage)))
      compiled.push_back({std::move(calls)});
    for (CompiledCalls& calls : compiled) {
      for (const auto& [call, slot] : {std::pair(&calls.plain, &calls.plain_kernel),
                                       std::pair(&calls.unmasked, &calls.unmasked_kernel)}) {
        if (!*call) continue;
        specs.push_back(&(*call)->spec);
        slots.push_back(slot);
      }
    }
  }
  const std::vector<KernelFunction> functions = load_kernels(specs);
  for (size_t at = 0; at < slots.size(); ++at) *slots[at] = functions[at];
}

BlockRunner::BlockRunner(const Plan& plan, size_t stage, const PlanKernels& kernels,
                         std::span<const double> params)
    : plan_(plan),
      stage_(plan.stages[stage]),
      kernels_(kernels.of_stage(stage)),
      params_(params),
      origins_(stage_.program.buffers.size() + plan.pipeline.tensors.size()) {
  constexpr size_t kUsualWords = 48;
  words_.reserve(kUsualWords);
}

int64_t BlockRunner::resolve(const Address& address, BoxView box) const {
  int64_t result = (address.origin == kNone ? 0 : origins_[address.origin]) + address.offset;
  for (const auto [dim, bytes] : address.steps) result += box[dim].begin * bytes;
  return result;
}

int64_t BlockRunner::describe(const NextBlock& block, BoxView box, BoxView next) {
  // A larger block would push this one out of the cache.
  const int64_t most_lines = plan_.machine.sram_bytes() / kLineBytes / 2;
  const int64_t distance = resolve(block.address, next) - resolve(block.address, box);
  int64_t run_bytes = next[block.run_var].size() * block.element_bytes;
  int64_t runs = block.other_var == kNone ? 1 : next[block.other_var].size();
  if (block.in_place &&
      is_streamed_unaided(static_cast<double>(run_bytes),
                          block.reads_runs_in_turn ? 1 : static_cast<double>(runs)))
    return 0;
  if (block.other_bytes == run_bytes) run_bytes *= std::exchange(runs, 1);
  const bool is_aligned = (resolve(block.address, next) | block.other_bytes) % kLineBytes == 0;
  int64_t run_lines = ceil_div(run_bytes, kLineBytes) + (is_aligned ? 0 : 1);
  if (distance == 0 || run_lines * runs > most_lines) return 0;
  const bool parts_runs = runs >= kAheadParts;
  int64_t& parted = parts_runs ? runs : run_lines;
  parted = ceil_div(parted, kAheadParts);
  words_[kAheadRunLines] = run_lines;
  words_[kAheadRuns] = runs;
  words_[kAheadStride] = block.other_bytes;
  words_[kAheadPartBytes] = parted * (parts_runs ? block.other_bytes : kLineBytes);
  return distance;
}

void BlockRunner::run(const KernelCall& call, KernelFunction function, BoxView box, bool fresh,
                      BoxView next) {
  words_.assign(call.words.begin(), call.words.end());
  corner_.assign(box.begin(), box.end());
  for (const KernelAxis axis : {kM, kN, kK})
    words_[axis] = call.dims[axis] == kNone ? 1 : box[call.dims[axis]].size();
  const Graph& graph = stage_.program.graph;
  for (const auto& [word, node] : call.uniforms) {
    const Scalar value = graph.evaluate(node, params_);
    words_[word] = is_float(graph[node].type)
                       ? std::bit_cast<uint32_t>(static_cast<float>(value.real))
                       : value.integer;
  }
  const int64_t distance = next.empty() ? 0 : describe(*call.next_block, box, next);
  do {
    words_[kIsFresh] = fresh ? 1 : 0;
    do {
      for (size_t at = 0; at < call.addresses.size(); ++at) {
        if (call.spec.operands[at].source == KernelSpec::Operand::Source::Uniform) continue;
        words_[kFirstOperand + at * kWordsPerOperand] = resolve(call.addresses[at], corner_);
      }
      if (distance != 0)
        words_[kAheadAddress] = resolve(call.next_block->address, corner_) + distance;
      function(words_.data());
      words_[kIsFresh] = 0;
    } while (step_through(corner_, box, call.outer_reduced));
  } while (step_through(corner_, box, call.outer_kept));
}

void BlockRunner::compute(int position, BoxView box, bool fresh, bool unmasked, BoxView next) {
  const CompiledCalls& calls = kernels_[position];
  if (!calls.plain) return scatter(*stage_.program.code[position].as<Compute>(), box, fresh);
  run(unmasked ? *calls.unmasked : *calls.plain,
      unmasked ? calls.unmasked_kernel : calls.plain_kernel, box, fresh, next);
}

void BlockRunner::copy(int position, BoxView region) {
  run(*kernels_[position].plain, kernels_[position].plain_kernel, region, true);
}

void merge_slot(Op op, DType type, void* accumulator, const void* incoming, int64_t bytes) {
  const int64_t count = bytes / element_bytes(type);
  if (is_float(type))
    return merge_as(op, static_cast<float*>(accumulator), static_cast<const float*>(incoming),
                    count);
  merge_as(op, static_cast<int64_t*>(accumulator), static_cast<const int64_t*>(incoming), count);
}

}  // namespace kintile::cpu
