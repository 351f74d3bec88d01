#include "compiler/analysis/mask_bounds.h"

#include "compiler/analysis/intervals.h"

namespace kintile {
namespace {

/// Formulas are worked out in 64 bits, and are given up where that might overflow.
constexpr int64_t kLargestValue = int64_t{1} << 44;
constexpr int64_t kLargestScale = int64_t{1} << 16;
/// An operation that repeats its operand's bounds makes a formula several times as long.
constexpr int kMostRepeats = 3;

/// Closed, as an Interval is.
struct Bounds {
  IndexExpr low;
  IndexExpr high;
};

class Bounder {
 public:
  Bounder(const Dag& graph, const BoxExpr& box) : graph_(graph), box_(box) {}

  /// Whether a condition is sure to hold, and whether it may.
  Bounds truth(NodeId id) const {
    const Node& node = graph_[id];
    if (node.formula) return {*node.formula, *node.formula};
    if (node.kind != Kind::Map || node.tree_size > kLargestTree) return {0, 1};
    if (is_logic(node.op)) {
      const Bounds a = truth(node.operands[0]);
      if (node.op == Op::Not) return {negation(a.high), negation(a.low)};
      const Bounds b = truth(node.operands[1]);
      if (node.op == Op::And) return {both(a.low, b.low), both(a.high, b.high)};
      return {either(a.low, b.low), either(a.high, b.high)};
    }
    if (!is_comparison(node.op)) return {0, 1};
    const std::optional<Bounds> a = of(node.operands[0]);
    const std::optional<Bounds> b = of(node.operands[1]);
    if (!a || !b) return {0, 1};
    if (node.op == Op::Less) return {is_below(a->high, b->low), is_below(a->low, b->high)};
    if (node.op == Op::LessEqual) return {is_at_most(a->high, b->low), is_at_most(a->low, b->high)};
    const Bounds equal{both(is_at_most(a->high, b->low), is_at_most(b->high, a->low)),
                       both(is_at_most(a->low, b->high), is_at_most(b->low, a->high))};
    return node.op == Op::Equal ? equal : Bounds{negation(equal.high), negation(equal.low)};
  }

  /// Of an integer.
  std::optional<Bounds> of(NodeId id, int repeats = 0) const {
    const Node& node = graph_[id];
    if (node.type != DType::Int64 || repeats > kMostRepeats ||
        !widest_interval(graph_, id).is_inside(-kLargestValue, kLargestValue)) {
      return {};
    }
    if (node.formula) return Bounds{*node.formula, *node.formula};
    if (node.kind == Kind::Index) return Bounds{box_[node.ref].begin, box_[node.ref].end - 1};
    if (node.kind != Kind::Map) return {};
    if (node.op == Op::Abs || node.op == Op::Mod) ++repeats;
    const std::optional<Bounds> a = of(node.operands[0], repeats);
    const std::optional<Bounds> b = arity(node.op) == 2 ? of(node.operands[1], repeats) : a;
    return a && b ? apply(node.op, *a, *b) : std::nullopt;
  }

 private:
  static std::optional<Bounds> apply(Op op, const Bounds& a, const Bounds& b) {
    const bool by_constant = b.low == b.high && b.low.is_constant();
    const bool by_positive = by_constant && b.low.value() > 0;
    switch (op) {
      case Op::Add: return Bounds{a.low + b.low, a.high + b.high};
      case Op::Sub: return Bounds{a.low - b.high, a.high - b.low};
      case Op::Neg: return Bounds{0 - a.high, 0 - a.low};
      case Op::Abs:
        return Bounds{greatest(greatest(a.low, 0 - a.high), 0), greatest(0 - a.low, a.high)};
      case Op::Minimum: return Bounds{least(a.low, b.low), least(a.high, b.high)};
      case Op::Maximum: return Bounds{greatest(a.low, b.low), greatest(a.high, b.high)};
      case Op::Mul:
        if (!by_constant)
          return a.low == a.high && a.low.is_constant() ? apply(op, b, a) : std::nullopt;
        return by_positive ? Bounds{a.low * b.low, a.high * b.low}
                           : Bounds{a.high * b.low, a.low * b.low};
      case Op::FloorDiv:
        if (!by_positive) return {};
        return Bounds{floor_div(a.low, b.low), floor_div(a.high, b.low)};
      case Op::Mod: {
        if (!by_positive) return {};
        const IndexExpr one_period = is_equal(floor_div(a.low, b.low), floor_div(a.high, b.low));
        return Bounds{choose(one_period, floor_mod(a.low, b.low), 0),
                      choose(one_period, floor_mod(a.high, b.low), b.low - 1)};
      }
      default: return {};
    }
  }

  const Dag& graph_;
  const BoxExpr& box_;
};

/// A condition is sure to hold where the variable is below `before`, and from `from` on.
struct Ends {
  std::optional<IndexExpr> before;
  std::optional<IndexExpr> from;
  bool is_exact = false;
};

Ends unite(const Ends& a, const Ends& b) {
  Ends ends{a.before ? a.before : b.before, a.from ? a.from : b.from, a.is_exact && b.is_exact};
  if (a.before && b.before) ends.before = greatest(*a.before, *b.before);
  if (a.from && b.from) ends.from = least(*a.from, *b.from);
  return ends;
}

Ends intersect(const Ends& a, const Ends& b) {
  Ends ends;
  if (a.before && b.before) ends.before = least(*a.before, *b.before);
  if (a.from && b.from) ends.from = greatest(*a.from, *b.from);
  ends.is_exact = a.is_exact && b.is_exact && ((!a.before && !b.before) || (!a.from && !b.from));
  return ends;
}

class Solver {
 public:
  Solver(const Dag& graph, int var, const BoxExpr& box)
      : graph_(graph), var_(var), whole_(box[var]), bounder_(graph, box) {}

  /// Where the condition has the value `wanted`.
  Ends solve(NodeId id, bool wanted) const {
    const Node& node = graph_[id];
    if (!varies(id)) {
      const Bounds truth = bounder_.truth(id);
      const IndexExpr holds = wanted ? truth.low : negation(truth.high);
      return {choose(holds, whole_.end, whole_.begin), choose(holds, whole_.begin, whole_.end)};
    }
    if (node.kind != Kind::Map || node.tree_size > kLargestTree) return {};
    const NodeId a = node.operands[0];
    const NodeId b = node.operands.back();
    if (node.op == Op::Not) return solve(a, !wanted);
    if (is_logic(node.op)) {
      const auto merge = (node.op == Op::Or) == wanted ? unite : intersect;
      return merge(solve(a, wanted), solve(b, wanted));
    }
    if (node.op == Op::Less) return wanted ? below(a, b, 1) : below(b, a, 0);
    if (node.op == Op::LessEqual) return wanted ? below(a, b, 0) : below(b, a, 1);
    if (node.op == (wanted ? Op::NotEqual : Op::Equal))
      return unite(below(a, b, 1), below(b, a, 1));
    return {};
  }

  std::optional<RangeExpr> sure(NodeId id, bool wanted) const {
    const Node& node = graph_[id];
    if (node.tree_size > kLargestTree) return {};
    if (graph_.is_map(id, Op::Not)) return sure(node.operands[0], !wanted);
    if (graph_.is_map(id, wanted ? Op::And : Op::Or))
      return overlap(sure(node.operands[0], wanted), sure(node.operands[1], wanted));
    // An `abs` that is small enough has a bound on each side.
    if (node.kind == Kind::Map && (node.op == Op::Less || node.op == Op::LessEqual) && varies(id)) {
      const NodeId small = node.operands[wanted ? 0 : 1];
      const std::optional<Bounds> large = bounder_.of(node.operands[wanted ? 1 : 0]);
      if (graph_.is_map(small, Op::Abs) && large && bounder_.of(small) &&
          !varies(node.operands[wanted ? 1 : 0])) {
        const IndexExpr most = large->low - ((node.op == Op::Less) == wanted ? 1 : 0);
        const NodeId inner = graph_[small].operands[0];
        return overlap(one_end(limit(inner, most, true, 1)),
                       one_end(limit(inner, 0 - most, false, 1)));
      }
    }
    return one_end(solve(id, wanted));
  }

 private:
  std::optional<RangeExpr> one_end(const Ends& ends) const {
    if (ends.before) return RangeExpr{whole_.begin, *ends.before};
    if (ends.from) return RangeExpr{*ends.from, whole_.end};
    return {};
  }

  static std::optional<RangeExpr> overlap(const std::optional<RangeExpr>& a,
                                          const std::optional<RangeExpr>& b) {
    return a && b ? std::optional(a->clipped_to(*b)) : std::nullopt;
  }

  bool varies(NodeId id) const { return has(graph_[id].free, var_); }

  /// Where `a + gap <= b`.
  Ends below(NodeId a, NodeId b, int64_t gap) const {
    const std::optional<Bounds> left = bounder_.of(a);
    const std::optional<Bounds> right = bounder_.of(b);
    if (!left || !right || (varies(a) && varies(b))) return {};
    return varies(a) ? limit(a, right->low - gap, true, 1) : limit(b, left->high + gap, false, 1);
  }

  /// Where the node is at most `bound`, or else at least that. `scale` is the product of the
  /// divisors that `bound` has been multiplied by.
  Ends limit(NodeId id, const IndexExpr& bound, bool at_most, int64_t scale) const {
    const Node& node = graph_[id];
    if (node.kind == Kind::Index)
      return at_most ? Ends{bound + 1, {}, true} : Ends{{}, bound, true};
    const bool is_second = !varies(node.operands[0]);
    const NodeId moving = node.operands[is_second ? 1 : 0];
    if (node.op == Op::Neg) return limit(moving, 0 - bound, !at_most, scale);
    if (node.op == Op::Abs && !at_most)
      return unite(limit(moving, bound, false, scale), limit(moving, 0 - bound, true, scale));
    if (arity(node.op) != 2 || varies(node.operands[is_second ? 0 : 1])) return {};
    const auto [low, high] = *bounder_.of(node.operands[is_second ? 0 : 1]);
    switch (node.op) {
      case Op::Add: return limit(moving, bound - (at_most ? high : low), at_most, scale);
      case Op::Sub:
        if (is_second) return limit(moving, (at_most ? high : low) - bound, !at_most, scale);
        return limit(moving, bound + (at_most ? low : high), at_most, scale);
      case Op::Mul: {
        if (low != high || !low.is_constant() || low == 0) return {};
        const int64_t sign = low.value() < 0 ? -1 : 1;
        const bool upper = at_most == (sign > 0);
        const IndexExpr own =
            upper ? floor_div(sign * bound, sign * low) : ceil_div(sign * bound, sign * low);
        return limit(moving, own, upper, scale);
      }
      case Op::FloorDiv:
        if (is_second || low.value() > kLargestScale / scale) return {};
        return limit(moving, at_most ? (bound + 1) * low - 1 : bound * low, at_most,
                     scale * low.value());
      default: return {};
    }
  }

  const Dag& graph_;
  int var_;
  RangeExpr whole_;
  Bounder bounder_;
};

}  // namespace

IndexExpr holds_all_over(const Dag& graph, NodeId condition, const BoxExpr& box) {
  return Bounder(graph, box).truth(condition).low;
}

std::optional<RangeExpr> sure_range(const Dag& graph, NodeId condition, int var,
                                    const BoxExpr& box) {
  return Solver(graph, var, box).sure(condition, true);
}

VisibleRange visible_range(const Dag& graph, NodeId fully_masked, int var, const BoxExpr& box) {
  if (!has(graph[fully_masked].free, var)) return {box[var], false};
  const Ends masked = Solver(graph, var, box).solve(fully_masked, true);
  RangeExpr range = box[var];
  if (masked.before) range.begin = greatest(range.begin, *masked.before);
  if (masked.from) range.end = least(range.end, *masked.from);
  return {range, masked.is_exact};
}

}  // namespace kintile
