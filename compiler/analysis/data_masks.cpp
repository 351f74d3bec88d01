#include "compiler/analysis/data_masks.h"

#include "compiler/analysis/intervals.h"
#include "compiler/analysis/masks.h"

namespace kintile {
namespace {

/// Replaces what varies with the other variables by its least and greatest value in the block. So
/// testing a block of queries and keys takes one pass over each, not one over the pairs.
class Relaxer {
 public:
  Relaxer(Dag& graph, VarSet exact) : graph_(graph), exact_(exact) {}

  /// Holds wherever some point of the other variables gives the condition this value.
  NodeId may_be(NodeId id, bool value) {
    const Node node = graph_[id];
    const NodeId itself = value ? id : graph_.map(Op::Not, {id});
    if (is_subset(node.free, exact_)) return itself;
    if (graph_.is_map(id, Op::Not)) return may_be(node.operands[0], !value);
    if (graph_.is_map(id, Op::And) || graph_.is_map(id, Op::Or)) {
      return graph_.map((node.op == Op::And) == value ? Op::And : Op::Or,
                        {may_be(node.operands[0], value), may_be(node.operands[1], value)});
    }
    if (node.kind != Kind::Map || !is_comparison(node.op) ||
        is_float(graph_[node.operands[0]].type))
      return graph_.map(Op::Less,
                        {graph_.integer(0), graph_.count_in_block(node.free & ~exact_, itself)});
    const NodeId a = node.operands[0];
    const NodeId b = node.operands[1];
    const auto may_precede = [&](Op op, NodeId low, NodeId high) {
      return graph_.map(op, {extreme(low, false), extreme(high, true)});
    };
    if (node.op == Op::Less || node.op == Op::LessEqual)
      return value ? may_precede(node.op, a, b)
                   : may_precede(node.op == Op::Less ? Op::LessEqual : Op::Less, b, a);
    if ((node.op == Op::Equal) == value)
      return graph_.map(Op::And,
                        {may_precede(Op::LessEqual, a, b), may_precede(Op::LessEqual, b, a)});
    return graph_.map(Op::Or, {may_precede(Op::Less, a, b), may_precede(Op::Less, b, a)});
  }

 private:
  NodeId extreme(NodeId id, bool greatest) {
    const Node node = graph_[id];
    const bool is_mixed = (node.free & exact_) != 0 && !is_subset(node.free, exact_);
    // A sum that may wrap does not rise with its parts.
    if (is_mixed && (graph_.is_map(id, Op::Add) || graph_.is_map(id, Op::Sub)) &&
        widest_interval(graph_, id).is_inside(INT64_MIN + 1, INT64_MAX)) {
      return graph_.map(node.op, {extreme(node.operands[0], greatest),
                                  extreme(node.operands[1], greatest == (node.op == Op::Add))});
    }
    return graph_.reduce_in_block(greatest ? Op::Maximum : Op::Minimum, node.free & ~exact_, id);
  }

  Dag& graph_;
  VarSet exact_;
};

}  // namespace

NodeId end_in_block(Dag& graph, int var, NodeId condition) {
  const NodeId after = graph.map(Op::Add, {graph.index(var), graph.integer(1)});
  const NodeId end = graph.map(Op::Select, {condition, after, graph.integer(0)});
  return graph.reduce_in_block(Op::Maximum, graph[end].free, end);
}

bool implies(const Dag& graph, NodeId a, NodeId b) {
  if (a == b) return true;
  if (graph.is_map(a, Op::Or))
    return implies(graph, graph[a].operands[0], b) && implies(graph, graph[a].operands[1], b);
  return graph.is_map(b, Op::Or) &&
         (implies(graph, a, graph[b].operands[0]) || implies(graph, a, graph[b].operands[1]));
}

std::optional<BlockTest> block_test_of(Dag& graph, NodeId reduction) {
  const NodeId hidden = fully_masked_where(graph, reduction, true);
  if (!graph[hidden].has_data || graph[hidden].tree_size > kLargestTree) return {};
  const VarSet bound = graph[reduction].bound;
  const auto is_costly = [&](NodeId id) {
    const Node& node = graph[id];
    const bool repeats = ((node.free | node.bound) & bound) != 0;
    const bool is_wider = !is_subset(node.free | node.bound, graph[hidden].free);
    return repeats && is_wider && (node.contraction || node.kind == Kind::Gather);
  };
  if (std::ranges::none_of(graph.reachable({&reduction, 1}), is_costly)) return {};
  VarSet exact = bound;
  for (const NodeId id : graph.reachable({&hidden, 1})) {
    const Node& node = graph[id];
    if ((node.kind == Kind::Read || node.kind == Kind::Gather) && (node.free & bound) != 0)
      exact |= node.free;
  }
  const NodeId visible = Relaxer(graph, exact).may_be(hidden, false);
  int longest = kNone;
  for (const int var : Members{graph[visible].free & bound}) {
    if (longest == kNone || graph.vars[var].size > graph.vars[longest].size) longest = var;
  }
  return BlockTest{hidden,
                   longest == kNone ? graph.count_in_block(graph[visible].free, visible)
                                    : end_in_block(graph, longest, visible),
                   longest};
}

}  // namespace kintile
