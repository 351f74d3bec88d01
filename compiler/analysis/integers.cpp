#include "compiler/analysis/integers.h"

#include "compiler/analysis/affine.h"
#include "compiler/analysis/intervals.h"

namespace kintile {
namespace {

/// Of a power of two that is known, or is a choice among known ones.
std::optional<NodeId> exponent_of(Dag& graph, NodeId id) {
  const Node node = graph[id];
  if (node.is_known()) {
    const auto value = static_cast<uint64_t>(node.value.integer);
    if (node.value.integer <= 0 || !std::has_single_bit(value)) return {};
    return graph.integer(std::countr_zero(value));
  }
  if (graph.is_map(id, Op::ShiftLeft) && graph.is_constant(node.operands[0], 1) &&
      widest_interval(graph, node.operands[1]).is_inside(0, 62))
    return node.operands[1];
  if (!graph.is_map(id, Op::Select) || node.tree_size > kLargestTree) return {};
  const std::optional<NodeId> taken = exponent_of(graph, node.operands[1]);
  const std::optional<NodeId> other = taken ? exponent_of(graph, node.operands[2]) : std::nullopt;
  return other ? std::optional(graph.map(Op::Select, {node.operands[0], *taken, *other}))
               : std::nullopt;
}

NodeId map_on_indices(Dag& graph, Op op, NodeId a, NodeId b) {
  constexpr int64_t kLongestShift = 40;
  const int64_t value = graph[b].is_known() ? graph[b].value.integer : -1;
  if ((op == Op::ShiftLeft || op == Op::ShiftRight) && value >= 0 && value <= kLongestShift)
    return map_on_indices(graph, op == Op::ShiftLeft ? Op::Mul : Op::FloorDiv, a,
                          graph.integer(int64_t{1} << value));
  if (op == Op::BitAnd && value > 0 && value < kMaxDimSize && (value & (value + 1)) == 0)
    return map_on_indices(graph, Op::Mod, a, graph.integer(value + 1));
  const NodeId id = graph.map(op, {a, b});
  // A part of a factored dim.
  const std::optional<Affine> form =
      op == Op::FloorDiv || op == Op::Mod ? affine_of(graph, id) : std::nullopt;
  const bool is_variable = form && !form->terms.empty() && *form == Affine::of(form->terms[0].var);
  return is_variable ? graph.index(form->terms[0].var) : id;
}

}  // namespace

NodeId integer_map(Dag& graph, Op op, NodeId a, NodeId b) {
  if (graph[a].is_uniform()) return graph.map(op, {a, b});
  if (!graph[a].has_data) return map_on_indices(graph, op, a, b);
  const std::optional<NodeId> exponent =
      op == Op::FloorDiv || op == Op::Mod ? exponent_of(graph, b) : std::nullopt;
  if (!exponent) return graph.map(op, {a, b});
  return op == Op::FloorDiv ? graph.map(Op::ShiftRight, {a, *exponent})
                            : graph.map(Op::BitAnd, {a, graph.map(Op::Sub, {b, graph.integer(1)})});
}

NodeId without_widening(const Dag& graph, NodeId id) {
  while (graph.is_map(id, Op::Cast) && !is_float(graph[id].type)) {
    const NodeId source = graph[id].operands[0];
    const DType type = graph[source].type;
    if (is_float(type) || type == DType::Bool ||
        element_bytes(type) >= element_bytes(graph[id].type))
      break;
    id = source;
  }
  return id;
}

}  // namespace kintile
