#include "compiler/analysis/products.h"

#include <cmath>

#include "compiler/analysis/integers.h"
#include "compiler/analysis/intervals.h"

namespace kintile {
namespace {

/// Bounds the walk, since repeated squaring has exponentially many factors.
constexpr int kDeepest = 6;

bool is_product(const Dag& graph, NodeId id, int depth) {
  return depth < kDeepest && (graph.is_map(id, Op::Mul) || graph.is_map(id, Op::Div));
}

void collect(const Dag& graph, NodeId id, int depth, std::vector<Factor>& factors) {
  if (!is_product(graph, id, depth)) return factors.push_back({id, false});
  const Node& node = graph[id];
  collect(graph, node.operands[0], depth + 1, factors);
  if (node.op == Op::Div) return factors.push_back({node.operands[1], true});
  collect(graph, node.operands[1], depth + 1, factors);
}

NodeId rebuild(Dag& graph, NodeId id, int depth, const std::function<NodeId(Factor)>& change) {
  if (!is_product(graph, id, depth)) return change({id, false});
  const Op op = graph[id].op;
  const std::vector<NodeId> operands = graph[id].operands;
  const NodeId left = rebuild(graph, operands[0], depth + 1, change);
  const NodeId right =
      op == Op::Div ? change({operands[1], true}) : rebuild(graph, operands[1], depth + 1, change);
  if (right == kNone) return left;
  if (left == kNone && op == Op::Mul) return right;
  return graph.map(op, {left == kNone ? graph.real(1) : left, right});
}

/// The term as a product of two sides, each with a kept variable that the other lacks.
std::optional<NodeId> as_contraction(Dag& graph, VarSet bound, NodeId term) {
  for (const Factor& seed : factors_of(graph, term)) {
    const VarSet seed_vars = graph[seed.node].free | bound;
    const auto side = [&](bool with_seed) {
      return map_factors(graph, term, [&](Factor factor) {
        return is_subset(graph[factor.node].free, seed_vars) == with_seed ? factor.node : kNone;
      });
    };
    const NodeId a = side(true);
    const NodeId b = side(false);
    if (b == kNone || !is_subset(bound, graph[a].free & graph[b].free)) continue;
    if (!is_subset(graph[a].free, graph[b].free)) return graph.map(Op::Mul, {a, b});
  }
  return {};
}

}  // namespace

std::vector<Factor> factors_of(const Dag& graph, NodeId product) {
  std::vector<Factor> factors;
  collect(graph, product, 0, factors);
  return factors;
}

NodeId map_factors(Dag& graph, NodeId product, const std::function<NodeId(Factor)>& change) {
  return rebuild(graph, product, 0, change);
}

NodeId make_integer_sum(Dag& graph, VarSet bound, NodeId term) {
  if (!graph.is_map(term, Op::Mul)) return graph.reduce(Op::Add, bound, term);
  std::vector<NodeId> sides = graph[term].operands;
  for (const int at : {0, 1}) {
    const VarSet vars = graph[sides[at]].free;
    if (!graph[sides[at]].has_data || !is_subset(bound, vars) ||
        is_subset(vars, graph[sides[1 - at]].free) ||
        !widest_interval(graph, sides[at]).is_inside(-UINT8_MAX, UINT8_MAX))
      return graph.reduce(Op::Add, bound, term);
    sides[at] = without_widening(graph, sides[at]);
  }
  return graph.add({.kind = Kind::Reduce,
                    .type = DType::Int64,
                    .operands = {graph.map(Op::Mul, sides)},
                    .contraction = true,
                    .bound = bound});
}

NodeId make_sum(Dag& graph, VarSet bound, NodeId term, const std::string& label) {
  std::vector<Factor> outside;
  NodeId inside = map_factors(graph, term, [&](Factor factor) {
    if ((graph[factor.node].free & bound) != 0) return factor.node;
    outside.push_back(factor);
    return kNone;
  });
  if (inside == kNone) inside = graph.real(1);
  const std::optional<NodeId> product = as_contraction(graph, bound, inside);
  NodeId total = graph.add({.kind = Kind::Reduce,
                            .operands = {product.value_or(inside)},
                            .contraction = product.has_value(),
                            .bound = bound});
  graph.labels.emplace(total, Label{label});
  bool is_finite = true;
  for (const Factor& factor : outside) {
    const Node& node = graph[factor.node];
    is_finite &= node.is_known() && std::isnormal(node.value.real);
    total = graph.map(factor.divides ? Op::Div : Op::Mul, {total, factor.node});
  }
  return is_finite ? total : graph.zero_if_empty(bound, total);
}

}  // namespace kintile
