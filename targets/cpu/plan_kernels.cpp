#include "targets/cpu/plan_kernels.h"

#include "targets/cpu/kernel_cache.h"

namespace kintile::cpu {
namespace {

std::optional<CompiledCall> fix(const ShapedStage& view, std::optional<KernelCall> call,
                                StageKernels& stage) {
  if (!call) return {};
  const Dag& graph = view.program.graph;
  CompiledCall fixed{std::move(*call), nullptr, stage.words.size()};
  for (const IndexExpr& word : fixed.call.words) stage.words.push_back(word.value());
  for (const auto& [word, node] : fixed.call.uniforms) {
    if (graph[node].has_param) {
      stage.param_words.emplace_back(fixed.first_word + word, node);
    } else {
      stage.words[fixed.first_word + word] = uniform_word(graph, node, {});
    }
  }
  for (size_t at = 0; at < fixed.call.addresses.size(); ++at) {
    if (fixed.call.spec.operands[at].source != KernelSpec::Operand::Source::Uniform)
      fixed.operands.emplace_back(kFirstOperand + at * kWordsPerOperand,
                                  FixedAddress(view, fixed.call.addresses[at]));
  }
  if (fixed.call.next_block) fixed.next_block = FixedAddress(view, fixed.call.next_block->address);
  return fixed;
}

}  // namespace

FixedAddress::FixedAddress(const ShapedStage& stage, const Address& address)
    : origin(address.origin), offset(address.offset.value()) {
  for (const auto& [dim, bytes] : address.steps) steps.emplace_back(dim, bytes.value());
  for (const auto& [buffer, bytes, size] : address.lookups)
    lookups.push_back({{stage, buffer_address(stage, buffer)}, bytes.value(), size.value()});
}

int64_t FixedAddress::by_lookups(BoxView box, const int64_t* origins) const {
  int64_t result = 0;
  for (const auto& [address, bytes, size] : lookups) {
    const int64_t index = integer_at(address.at(box, origins));
    if (index >= 0 && index < size) result += index * bytes;
  }
  return result;
}

int64_t FixedAddress::bytes_along(int dim) const {
  const auto step = std::ranges::find(steps, dim, &std::pair<int, int64_t>::first);
  return step == steps.end() ? 0 : step->second;
}

int64_t uniform_word(const Dag& graph, NodeId id, std::span<const double> params) {
  const Scalar value = graph.evaluate(id, params);
  return is_float(graph[id].type) ? std::bit_cast<uint32_t>(static_cast<float>(value.real))
                                  : value.integer;
}

PlanKernels::PlanKernels(const Plan& plan) : stages_(plan.stages.size()) {
  std::vector<const KernelSpec*> specs;
  std::vector<CompiledCall*> waiting;
  for (size_t at = 0; at < stages_.size(); ++at) {
    const ShapedStage view(plan.view(plan.stages[at]));
    StageKernels& stage = stages_[at];
    for (auto& [plain, unmasked] : choose_calls(view)) {
      stage.calls.push_back(
          {fix(view, std::move(plain), stage), fix(view, std::move(unmasked), stage)});
    }
    for (int buffer = 0; buffer < std::ssize(view.program.buffers); ++buffer)
      stage.buffers.emplace_back(view, buffer_address(view, buffer));
    for (auto& [plain, unmasked] : stage.calls) {
      for (std::optional<CompiledCall>* call : {&plain, &unmasked}) {
        if (!*call) continue;
        specs.push_back(&(*call)->call.spec);
        waiting.push_back(&**call);
      }
    }
  }
  const std::vector<KernelFunction> functions = load_kernels(specs);
  for (size_t at = 0; at < waiting.size(); ++at) waiting[at]->function = functions[at];
}

}  // namespace kintile::cpu
