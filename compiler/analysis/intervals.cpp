#include "compiler/analysis/intervals.h"

#include <kintile/expr.h>

#include <deque>
#include <limits>

namespace kintile {
namespace {

using Wide = __int128;

constexpr Interval kAnyInteger{std::numeric_limits<int64_t>::min(),
                               std::numeric_limits<int64_t>::max()};

Interval any_of_type(DType type) { return {limits_of(type).first, limits_of(type).second}; }

Interval hull(std::initializer_list<Wide> values) {
  const auto [low, high] = std::minmax(values);
  if (low < kAnyInteger.low || high > kAnyInteger.high) return kAnyInteger;
  return {static_cast<int64_t>(low), static_cast<int64_t>(high)};
}

Interval truth(bool certain, bool possible) { return {certain, possible}; }

Interval bitwise(Op op, Interval a, Interval b) {
  constexpr int64_t kLongestShift = 62;
  if (op == Op::ShiftRight) {
    const bool is_plain = b.is_inside(0, kLongestShift);
    const int64_t least = is_plain ? b.low : 0, most = is_plain ? b.high : kLongestShift + 1;
    return hull({a.low >> least, a.low >> most, a.high >> least, a.high >> most});
  }
  if (op == Op::ShiftLeft) {
    if (!b.is_inside(0, kLongestShift)) return kAnyInteger;
    return hull({Wide{a.low} << b.low, Wide{a.low} << b.high, Wide{a.high} << b.low,
                 Wide{a.high} << b.high});
  }
  if (op == Op::BitAnd && (a.low >= 0 || b.low >= 0))
    return {0, std::min(a.low < 0 ? b.high : a.high, b.low < 0 ? a.high : b.high)};
  // Above the widest operand's bits there are only copies of a sign.
  const auto widest = static_cast<uint64_t>(std::max({a.high, ~a.low, b.high, ~b.low}));
  const Wide reach = Wide{1} << std::bit_width(widest);
  return hull({a.low < 0 || b.low < 0 ? -reach : 0, reach - 1});
}

Interval binary(Op op, DType type, Interval a, Interval b) {
  if (is_bitwise(op)) return bitwise(op, a, b);
  const bool same_point = a.low == a.high && b.low == b.high && a.low == b.low;
  const bool meet = a.low <= b.high && b.low <= a.high;
  switch (op) {
    case Op::Add: return hull({Wide{a.low} + b.low, Wide{a.high} + b.high});
    case Op::Sub: return hull({Wide{a.low} - b.high, Wide{a.high} - b.low});
    case Op::Mul:
      return hull(
          {Wide{a.low} * b.low, Wide{a.low} * b.high, Wide{a.high} * b.low, Wide{a.high} * b.high});
    case Op::FloorDiv:
      if (b.low < 1) return kAnyInteger;
      return hull({floor_div(a.low, b.low), floor_div(a.low, b.high), floor_div(a.high, b.low),
                   floor_div(a.high, b.high)});
    case Op::Mod:
      if (b.low < 1) return kAnyInteger;
      if (b.low == b.high && floor_div(a.low, b.low) == floor_div(a.high, b.low)) {
        const Wide base = Wide{floor_div(a.low, b.low)} * b.low;
        return hull({a.low - base, a.high - base});
      }
      return {0, b.high - 1};
    case Op::Minimum:
    case Op::And: return {std::min(a.low, b.low), std::min(a.high, b.high)};
    case Op::Maximum:
    case Op::Or: return {std::max(a.low, b.low), std::max(a.high, b.high)};
    case Op::Hash: return {0, (1 << kHashBits) - 1};
    case Op::Less: return truth(a.high < b.low, a.low < b.high);
    case Op::LessEqual: return truth(a.high <= b.low, a.low <= b.high);
    case Op::Equal: return truth(same_point, meet);
    case Op::NotEqual: return truth(!meet, !same_point);
    default: return any_of_type(type);
  }
}

}  // namespace

Interval interval_of(const Dag& graph, NodeId id, BoxView box, int64_t largest_size) {
  const Node& node = graph[id];
  if (node.is_uniform() && !node.has_param && (!node.has_open_size || largest_size == 0))
    return {node.value.integer, node.value.integer};
  if (node.kind == Kind::Size) return {0, largest_size};
  if (node.kind == Kind::Index) return {box[node.ref].begin, box[node.ref].end - 1};
  if (graph.is_map(id, Op::ToKey)) return any_of_type(DType::Int32);
  if (node.in_block && node.op != Op::Add) return widest_interval(graph, node.operands[0]);
  if (node.kind != Kind::Map || node.tree_size > kLargestTree ||
      is_float(graph[node.operands[0]].type)) {
    return any_of_type(node.type);
  }
  const auto operand = [&](size_t at) {
    return interval_of(graph, node.operands[at], box, largest_size);
  };
  const Interval a = operand(0);
  switch (node.op) {
    case Op::Not: return {1 - a.high, 1 - a.low};
    case Op::Neg: return hull({-Wide{a.low}, -Wide{a.high}});
    case Op::Abs:
      return hull(
          {std::max({Wide{a.low}, -Wide{a.high}, Wide{0}}), std::max(-Wide{a.low}, Wide{a.high})});
    case Op::Cast: {
      const Interval any = any_of_type(node.type);
      return a.is_inside(any.low, any.high) ? a : any;
    }
    case Op::Select: {
      if (a.low == a.high) return operand(a.low == 1 ? 1 : 2);
      const Interval taken = operand(1);
      const Interval other = operand(2);
      return hull({taken.low, taken.high, other.low, other.high});
    }
    default:
      return arity(node.op) == 2 ? binary(node.op, node.type, a, operand(1))
                                 : any_of_type(node.type);
  }
}

Interval widest_interval(const Dag& graph, NodeId id, int64_t largest_size) {
  Box box;
  for (const Var& var : graph.vars)
    box.push_back({0, var.extent.is_constant() ? var.size : largest_size});
  return interval_of(graph, id, box, largest_size);
}

Interval interval_of_sum(const Dag& graph, NodeId term, VarSet vars, int64_t largest_size) {
  Interval sum = widest_interval(graph, term, largest_size);
  for (const int var : Members{vars}) {
    const Var& own = graph.vars[var];
    sum =
        binary(Op::Mul, DType::Int64, sum, {0, own.extent.is_constant() ? own.size : largest_size});
  }
  return sum;
}

double unmasked_fraction(const Dag& graph, NodeId fully_masked, Box box,
                         std::span<const int64_t> cell, int work_limit, double undecided) {
  const VarSet vars = graph[fully_masked].free;
  const double whole = volume(box, vars);
  double visible = 0;
  // Breadth first, so that the work limit leaves only small parts undecided.
  std::deque<Box> open{std::move(box)};
  for (; !open.empty(); open.pop_front()) {
    Box& part = open.front();
    const Interval truth = interval_of(graph, fully_masked, part);
    if (truth.low == 1) continue;
    int widest = kNone;
    const auto width = [&](int var) { return part[var].size() * graph.vars[var].unit.value(); };
    for (const int var : Members{vars}) {
      if (part[var].size() > cell[var] && (widest == kNone || width(var) > width(widest)))
        widest = var;
    }
    if (truth.high == 0 || widest == kNone) {
      visible += volume(part, vars);
    } else if (--work_limit < 0) {
      double cells = inf;  // Across the part. The fewer they are, the more they round up.
      for (const int var : Members{vars})
        cells = std::min(cells, static_cast<double>(ceil_div(part[var].size(), cell[var])));
      visible += undecided * (1 + 1 / cells) * volume(part, vars);
    } else {
      const Range range = part[widest];
      for (const int half : {0, 1})
        open.emplace_back(part)[widest] = even_part(range, half, 2, cell[widest]);
    }
  }
  return whole > 0 ? visible / whole : 0;
}

}  // namespace kintile
