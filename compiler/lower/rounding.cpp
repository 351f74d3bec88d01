#include "compiler/lower/rounding.h"

namespace kintile {
namespace {

/// Null unless the node reads one.
const StoredTensor* tensor_of(const Node& node, const Pipeline& pipeline) {
  const bool is_read = node.kind == Kind::Read || node.kind == Kind::Gather;
  return is_read ? &pipeline.tensors[node.ref] : nullptr;
}

NodeId with_rounded_sides(Dag& graph, NodeId id, const Pipeline& pipeline, DType type) {
  if (!graph[id].contraction || !is_float(graph[id].type)) return id;
  Node sum = graph[id];
  std::vector<NodeId> sides = graph[sum.operands[0]].operands;
  for (NodeId& side : sides) {
    const StoredTensor* tensor = tensor_of(graph[side], pipeline);
    if (tensor && tensor->type == type) continue;
    if (tensor && tensor->declared_type) return id;
    const auto label = graph.labels.find(side);
    side = graph.cast(type, side);
    if (label != graph.labels.end()) graph.labels.emplace(side, label->second);
  }
  sum.operands[0] = graph.map(Op::Mul, sides);
  return graph.add(std::move(sum));
}

}  // namespace

void round_operands(Dag& graph, std::span<NodeId> roots, const Pipeline& pipeline, DType type) {
  if (type == DType::F32) return;
  graph.rewrite(roots, [&](NodeId id) { return with_rounded_sides(graph, id, pipeline, type); });
}

void round_for_dot_products(Dag& graph, std::span<NodeId> roots, const Pipeline& pipeline) {
  // A smaller contraction waits for memory, and would lose precision for nothing.
  constexpr double kLeastSide = 16;
  const Box whole = graph.whole_box();
  graph.rewrite(roots, [&](NodeId id) {
    const Node sum = graph[id];
    if (!sum.contraction || volume(whole, sum.bound) < kLeastSide) return id;
    bool has_bf16 = false;
    for (const NodeId side : graph[sum.operands[0]].operands) {
      if (volume(whole, sum.free & ~graph[side].free) < kLeastSide) return id;
      const StoredTensor* tensor = tensor_of(graph[side], pipeline);
      has_bf16 |= (tensor ? tensor->type : graph[side].type) == DType::BF16;
    }
    return has_bf16 ? with_rounded_sides(graph, id, pipeline, DType::BF16) : id;
  });
}

}  // namespace kintile
