#include "compiler/lower/rounding.h"

namespace kintile {

void round_operands(Graph& graph, std::span<NodeId> roots, const Pipeline& pipeline, DType type) {
  if (type == DType::F32) return;
  graph.rewrite(roots, [&](NodeId id) {
    if (!graph[id].contraction || !is_float(graph[id].type)) return id;
    Node sum = graph[id];
    std::vector<NodeId> sides = graph[sum.operands[0]].operands;
    for (NodeId& side : sides) {
      const bool is_read = graph[side].kind == Kind::Read || graph[side].kind == Kind::Gather;
      const StoredTensor* tensor = is_read ? &pipeline.tensors[graph[side].ref] : nullptr;
      if (tensor && tensor->type == type) continue;
      if (tensor && tensor->declared_type) return id;
      const auto label = graph.labels.find(side);
      side = graph.cast(type, side);
      if (label != graph.labels.end()) graph.labels.emplace(side, label->second);
    }
    sum.operands[0] = graph.map(Op::Mul, sides);
    return graph.add(std::move(sum));
  });
}

}  // namespace kintile
