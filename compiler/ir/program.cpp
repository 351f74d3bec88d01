#include "compiler/ir/program.h"

namespace kintile {

std::vector<int> reads_of(const Instruction& instruction) {
  std::vector<int> buffers;
  if (const auto* store = instruction.as<Store>()) buffers = {store->buffer};
  if (const auto* reduce = instruction.as<Reduce>()) buffers = {reduce->buffer};
  if (const auto* gather = instruction.as<Gather>()) {
    buffers = gather->index_buffers;
    buffers.push_back(gather->wanted);
  }
  if (const auto* compute = instruction.as<Compute>()) {
    for (const auto& [node, buffer] : compute->operands) buffers.push_back(buffer);
  }
  std::erase(buffers, kNone);
  return buffers;
}

std::vector<int> writes_of(const Instruction& instruction) {
  if (const auto* compute = instruction.as<Compute>()) {
    std::vector<int> buffers{compute->out, compute->term_out(), compute->carry()};
    std::erase(buffers, kNone);
    return buffers;
  }
  if (const auto* reduce = instruction.as<Reduce>()) return {reduce->buffer};
  const Window* window = window_of(instruction);
  if (window && !instruction.as<Store>()) return {window->buffer};
  return {};
}

NodeId mask_of(const Program& program) {
  for (const Instruction& instruction : program.code) {
    const auto* begin = instruction.as<LoopBegin>();
    if (begin && begin->fully_masked != kNone) return begin->fully_masked;
  }
  return kNone;
}

const Window* window_of(const Instruction& instruction) {
  if (const Window* load = instruction.as<Load>()) return load;
  if (const Window* store = instruction.as<Store>()) return store;
  return instruction.as<Gather>();
}

std::vector<NodeId> formula_nodes(const Graph& graph, const Compute& compute, NodeId root) {
  std::set<NodeId> found;
  for (std::vector<NodeId> open{root}; !open.empty();) {
    const NodeId id = open.back();
    open.pop_back();
    if (id == kNone || !found.insert(id).second || graph[id].is_uniform()) continue;
    if (compute.has_operand(id)) continue;
    open.insert(open.end(), graph[id].operands.begin(), graph[id].operands.end());
  }
  return {found.begin(), found.end()};
}

}  // namespace kintile
