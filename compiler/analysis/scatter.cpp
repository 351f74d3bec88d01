#include "compiler/analysis/scatter.h"

namespace kintile {

std::optional<Scatter> as_scatter(const Dag& graph, NodeId id) {
  const Node& sum = graph[id];
  if (sum.kind != Kind::Reduce || sum.op != Op::Add || !is_float(sum.type) ||
      sum.rescale() != kNone || !graph.is_map(sum.operands[0], Op::Select)) {
    return {};
  }
  const std::vector<NodeId>& choice = graph[sum.operands[0]].operands;
  if (!graph.is_map(choice[0], Op::Equal) || !graph.is_constant(choice[2], 0)) return {};
  for (const int side : {0, 1}) {
    const Node& place = graph[graph[choice[0]].operands[side]];
    const NodeId index = graph[choice[0]].operands[1 - side];
    // A test of indices alone is a mask, which skips whole blocks.
    if (place.kind == Kind::Index && graph[index].has_data && !graph[index].is_running &&
        !has(sum.bound | graph[index].free | graph[choice[1]].free, place.ref)) {
      return Scatter{place.ref, index, choice[1]};
    }
  }
  return {};
}

}  // namespace kintile
