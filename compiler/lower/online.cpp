#include "compiler/lower/online.h"

#include <kintile/expr.h>

#include <cmath>

#include "compiler/analysis/products.h"

namespace kintile {
namespace {

/// `u - g` or `g - u`, where `running statistic` is the max or min of `u`, and `g` is a function of
/// it.
struct Shift {
  NodeId difference;
  NodeId statistic;
  NodeId shift;
  bool shift_first;
};

class OnlineRewriter {
 public:
  /// The sum is copied, since the graph grows.
  OnlineRewriter(Dag& graph, NodeId sum) : graph_(graph), id_(sum), sum_(graph[sum]) {}

  NodeId run() {
    if (const std::optional<NodeId> merged = centred_moment()) return *merged;
    return shifted_exponentials().value_or(id_);
  }

 private:
  bool varies(NodeId id) const { return (graph_[id].free & sum_.bound) != 0; }

  NodeId state(Kind kind, NodeId statistic) {
    return graph_.add({.kind = kind, .operands = {statistic}});
  }
  NodeId accumulator() { return graph_.add({.kind = Kind::Accumulator}); }
  NodeId map(Op op, std::vector<NodeId> operands) { return graph_.map(op, std::move(operands)); }

  /// The new sum, unless it would still have to wait for a pass over its variables.
  std::optional<NodeId> online_sum(NodeId term, NodeId rescale) {
    Node node = sum_;
    node.operands = {term, rescale};
    const NodeId id = graph_.add(std::move(node));
    const std::vector<NodeId> statistics = statistics_of(graph_, id);
    for (const NodeId needed : finished_before(graph_, id)) {
      if ((graph_[needed].bound & sum_.bound) == 0) continue;
      for (const NodeId statistic : statistics) {
        if (!std::ranges::binary_search(finished_before(graph_, statistic), needed)) return {};
      }
    }
    for (const NodeId statistic : statistics) {
      if (graph_[statistic].free != graph_[statistics[0]].free) return {};
    }
    if (const auto label = graph_.labels.find(id_); label != graph_.labels.end()) {
      graph_.labels.emplace(id, label->second);
    }
    return id;
  }

  /// Looks through negation, and scaling by what does not vary. `sign` is that of the scale so far,
  /// or zero if only the call will tell.
  std::optional<Shift> find_shift(NodeId id, int sign = 1) const {
    const Node& node = graph_[id];
    if (node.kind != Kind::Map) return {};
    if (node.op == Op::Neg) return find_shift(node.operands[0], -sign);
    if (arity(node.op) != 2 || varies(node.operands[0]) == varies(node.operands[1])) return {};
    const bool fixed_first = varies(node.operands[1]);
    const NodeId moving = node.operands[fixed_first ? 1 : 0];
    const NodeId fixed = node.operands[fixed_first ? 0 : 1];
    if (node.op == Op::Mul || (node.op == Op::Div && !fixed_first)) {
      const Node& scale = graph_[fixed];
      return find_shift(moving, !scale.is_known() ? 0 : scale.value.real < 0 ? -sign : sign);
    }
    if (node.op != Op::Sub) return {};
    // Against the other extreme, the exponent would be positive, and could overflow where the
    // formula's does not.
    const int rises = fixed_first ? -sign : sign;
    const auto bounds_exponent = [&](Op op) { return op == Op::Maximum ? rises >= 0 : rises <= 0; };
    for (const NodeId candidate : graph_.reachable({&fixed, 1})) {
      const Node& statistic = graph_[candidate];
      if (statistic.kind == Kind::Reduce && statistic.op != Op::Add &&
          statistic.bound == sum_.bound && statistic.operands[0] == moving &&
          bounds_exponent(statistic.op)) {
        return Shift{id, candidate, fixed, fixed_first};
      }
    }
    return {};
  }

  /// exp(u - g) = exp(u - m) * exp(m - g), with m the running statistic. The first factor is summed
  /// against the running m, and cannot overflow. The second moves out, and brings the NaN that the
  /// formula gives where m is infinite.
  std::optional<NodeId> shifted_exponentials() {
    NodeId rescale = accumulator();
    std::vector<NodeId> corrections;
    const auto rewrite_factor = [&](Factor factor) {
      if (factor.divides || !graph_.is_map(factor.node, Op::Exp)) return factor.node;
      const std::optional<Shift> found = find_shift(graph_[factor.node].operands[0]);
      if (!found) return factor.node;
      const auto exp_of = [&](NodeId value, NodeId shift) {
        const NodeId difference =
            found->shift_first ? map(Op::Sub, {shift, value}) : map(Op::Sub, {value, shift});
        return graph_.replace(factor.node, found->difference, difference);
      };
      const NodeId statistic = found->statistic;
      const NodeId nothing = graph_.real(identity_of(graph_[statistic].op, DType::F32).real);
      const NodeId running = state(Kind::Running, statistic);
      const NodeId previous = state(Kind::Previous, statistic);
      // While all is masked, shift by zero: inf - inf would poison the accumulator.
      const NodeId shift =
          map(Op::Select, {map(Op::Equal, {running, nothing}), graph_.real(0), running});
      const NodeId term = exp_of(graph_[statistic].operands[0], shift);
      const auto labels = graph_.labels;
      const NodeId decay = map(Op::Select, {map(Op::Equal, {previous, nothing}), graph_.real(1),
                                            exp_of(previous, shift)});
      corrections.push_back(exp_of(statistic, found->shift));
      graph_.labels = labels;
      graph_.labels.emplace(shift, Label{"shift", false});
      graph_.labels.emplace(decay, Label{"rescale", false});
      rescale = map(Op::Mul, {rescale, decay});
      return term;
    };
    // A contraction's term keeps its two sides, since no factor is dropped.
    const NodeId term = map_factors(graph_, sum_.operands[0], rewrite_factor);
    if (corrections.empty()) return {};
    std::optional<NodeId> result = online_sum(term, rescale);
    if (!result) return {};
    for (const NodeId correction : corrections) result = map(Op::Mul, {*result, correction});
    return graph_.zero_if_empty(sum_.bound, *result);
  }

  /// The sum of `value`, if `mean` is that sum over the count.
  std::optional<NodeId> sum_behind_mean(NodeId mean, NodeId value) const {
    std::optional<NodeId> found;
    IndexExpr count = 1;
    for (const int var : Members{sum_.bound}) count = count * graph_.vars[var].extent;
    double scale = 1;
    for (const auto [id, divides] : factors_of(graph_, mean)) {
      const Node& node = graph_[id];
      const std::optional<IndexExpr> size =
          graph_.is_map(id, Op::Cast) ? graph_[node.operands[0]].formula : std::nullopt;
      if (node.is_known()) {
        scale = divides ? scale / node.value.real : scale * node.value.real;
      } else if (divides && size && exact_quotient(count, *size)) {
        count = *exact_quotient(count, *size);
      } else if (!found && !divides && node.kind == Kind::Reduce && node.op == Op::Add &&
                 node.bound == sum_.bound && node.operands == std::vector{value}) {
        found = id;
      } else {
        return {};
      }
    }
    scale *= static_cast<double>(count.value());
    return count.is_constant() && std::abs(scale - 1) < 1e-7 ? found : std::nullopt;
  }

  /// Chan's formula: moving the centre of n values by d adds n d^2 to their sum of squares.
  std::optional<NodeId> centred_moment() {
    const Node square = graph_[sum_.operands[0]];
    if (!graph_.is_map(sum_.operands[0], Op::Mul) || square.operands[0] != square.operands[1] ||
        !graph_.is_map(square.operands[0], Op::Sub)) {
      return {};
    }
    const std::vector<NodeId> sides = graph_[square.operands[0]].operands;
    const NodeId value = sides[varies(sides[0]) ? 0 : 1];
    const std::optional<NodeId> sum = sum_behind_mean(sides[varies(sides[0]) ? 1 : 0], value);
    if (!sum) return {};
    const NodeId count = graph_.add({.kind = Kind::Reduce,
                                     .operands = {graph_.real(1)},
                                     .bound = sum_.bound,
                                     .free = graph_[*sum].free});
    graph_.labels.emplace(count, Label{"count", false});
    const auto mean = [&](Kind when) {
      return map(Op::Div, {state(when, *sum), state(when, count)});
    };
    const auto squared = [&](NodeId a, NodeId b) {
      const NodeId difference = map(Op::Sub, {a, b});
      return map(Op::Mul, {difference, difference});
    };
    const NodeId seen = state(Kind::Previous, count);
    const NodeId moved = map(Op::Mul, {seen, squared(mean(Kind::Previous), mean(Kind::Running))});
    const NodeId zero = graph_.real(0);
    return online_sum(squared(value, mean(Kind::Running)),
                      map(Op::Add, {accumulator(),
                                    map(Op::Select, {map(Op::Equal, {seen, zero}), zero, moved})}));
  }

  Dag& graph_;
  NodeId id_;
  Node sum_;
};

/// Visits what a node's operands read. A running value stands for what its reduction reads.
template <typename Visit>
void walk_operands(const Dag& graph, NodeId root, Visit visit) {
  std::vector<bool> seen(root + 1);
  for (const NodeId operand : graph[root].operands) seen[operand] = true;
  for (NodeId id = root; id-- > 0;) {
    if (!seen[id] || !visit(id)) continue;
    const bool is_state = graph[id].kind == Kind::Running || graph[id].kind == Kind::Previous;
    for (const NodeId operand : graph[is_state ? graph[id].operands[0] : id].operands)
      seen[operand] = true;
  }
}

}  // namespace

void make_online(Dag& graph, std::span<NodeId> roots, VarSet cut) {
  graph.rewrite(roots, [&](NodeId id) {
    const Node& node = graph[id];
    const bool candidate = node.kind == Kind::Reduce && node.op == Op::Add && is_float(node.type) &&
                           (node.bound & cut) != 0;
    return candidate ? OnlineRewriter(graph, id).run() : id;
  });
}

bool is_below_its_maximum(const Dag& graph, NodeId difference) {
  if (!graph.is_map(difference, Op::Sub)) return false;
  NodeId shift = graph[difference].operands[1];
  // The zero that stands in while all is masked is above those terms too.
  if (graph.is_map(shift, Op::Select)) {
    const std::vector<NodeId>& choice = graph[shift].operands;
    const std::vector<NodeId>& test = graph[choice[0]].operands;
    if (!graph.is_map(choice[0], Op::Equal) || test[0] != choice[2] ||
        !graph.is_constant(test[1], -inf) || !graph.is_constant(choice[1], 0)) {
      return false;
    }
    shift = choice[2];
  }
  if (graph[shift].kind == Kind::Running) shift = graph[shift].operands[0];
  return graph[shift].kind == Kind::Reduce && graph[shift].op == Op::Maximum &&
         graph[shift].operands[0] == graph[difference].operands[0];
}

std::vector<NodeId> statistics_of(const Dag& graph, NodeId reduction) {
  std::vector<NodeId> statistics;
  if (graph[reduction].rescale() == kNone) return statistics;
  walk_operands(graph, reduction, [&](NodeId id) {
    if (graph[id].kind == Kind::Running) statistics.push_back(graph[id].operands[0]);
    return graph[id].is_running;
  });
  std::ranges::sort(statistics);
  return statistics;
}

std::vector<NodeId> finished_before(const Dag& graph, NodeId id) {
  std::vector<NodeId> reductions;
  walk_operands(graph, id, [&](NodeId needed) {
    if (graph[needed].kind == Kind::Reduce && !graph[needed].in_block) reductions.push_back(needed);
    return true;
  });
  std::ranges::reverse(reductions);
  return reductions;
}

}  // namespace kintile
