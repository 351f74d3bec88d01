// Ranges, boxes and affine forms over a stage's loop variables.
#pragma once

#include <algorithm>
#include <bit>
#include <compare>
#include <cstdint>
#include <cstdlib>
#include <span>
#include <vector>
#include "compiler/ir/index_expr.h"

namespace kintile {

/// A set of loop variables, one bit each.
using VarSet = uint32_t;
inline constexpr int kMaxVars = 32;
inline constexpr int kNone = -1;

constexpr VarSet bit(int var) { return VarSet{1} << var; }
constexpr bool has(VarSet set, int var) { return var != kNone && (set & bit(var)) != 0; }
constexpr bool is_subset(VarSet part, VarSet whole) { return (part & ~whole) == 0; }

/// `for (int var : Members(set))`, lowest first.
struct Members {
  VarSet rest;

  Members begin() const { return *this; }
  static Members end() { return {0}; }
  int operator*() const { return std::countr_zero(rest); }
  void operator++() { rest &= rest - 1; }
  bool operator==(const Members&) const = default;
};

/// Half-open. `Int` is int64_t or IndexExpr.
template <typename Int>
struct RangeOf {
  Int begin = 0;
  Int end = 0;

  Int size() const { return end - begin; }
  bool empty() const { return end <= begin; }
  RangeOf clipped_to(const RangeOf& other) const {
    return {greatest(begin, other.begin), least(end, other.end)};
  }
  auto operator<=>(const RangeOf&) const = default;
};

using Range = RangeOf<int64_t>;
using RangeExpr = RangeOf<IndexExpr>;

/// A range for each loop variable, or for each axis of a buffer.
using Box = std::vector<Range>;
using BoxView = std::span<const Range>;
using BoxExpr = std::vector<RangeExpr>;

inline double volume(BoxView box, VarSet vars = ~VarSet{0}) {
  double product = 1;
  for (size_t at = 0; at < box.size(); ++at) {
    if (has(vars, static_cast<int>(at)))
      product *= static_cast<double>(std::max<int64_t>(box[at].size(), 0));
  }
  return product;
}

inline bool is_empty(BoxView box) { return std::ranges::any_of(box, &Range::empty); }

inline std::vector<int64_t> shape_of(BoxView box) {
  std::vector<int64_t> shape(box.size());
  std::ranges::transform(box, shape.begin(), &Range::size);
  return shape;
}

inline bool starts_at_zero(BoxView box, VarSet vars) {
  for (const int var : Members{vars}) {
    if (box[var].begin != 0) return false;
  }
  return true;
}

/// Part `part` of `parts` nearly equal ones, cut at multiples of `grain`. The first are the
/// largest.
template <typename Int>
RangeOf<Int> even_part(const RangeOf<Int>& whole, std::type_identity_t<Int> part,
                       std::type_identity_t<Int> parts, std::type_identity_t<Int> grain = 1) {
  const Int units = ceil_div(whole.size(), grain);
  const Int each = floor_div(units, parts);
  const Int spare = floor_mod(units, parts);
  const auto edge = [&](const Int& at) {
    const Int index = whole.begin + (at * each + least(at, spare)) * grain;
    return grain == 1 ? index : least(whole.end, index);
  };
  return {edge(part), edge(part + 1)};
}

/// A constant plus multiples of loop variables. Both may depend on sizes that are left open.
struct Affine {
  struct Term {
    int var;
    IndexExpr factor;

    bool operator==(const Term&) const = default;
    std::strong_ordering operator<=>(const Term& other) const {
      return var != other.var ? var <=> other.var : compare(factor, other.factor);
    }
  };

  std::vector<Term> terms;  ///< Sorted by variable, with no zero factor.
  IndexExpr constant = 0;

  static Affine of(int var) { return {{{var, 1}}, 0}; }

  VarSet vars() const {
    VarSet set = 0;
    for (const Term& term : terms) set |= bit(term.var);
    return set;
  }

  IndexExpr factor_of(int var) const {
    const auto found = std::ranges::find(terms, var, &Term::var);
    return found == terms.end() ? 0 : found->factor;
  }

  /// The values that it takes in a box that is not empty.
  template <typename AnyBox>
  auto over(const AnyBox& box) const {
    using Int = decltype(box[0].size());
    RangeOf<Int> range{as<Int>(constant), as<Int>(constant) + 1};
    for (const auto& [var, factor] : terms) {
      const Int first = as<Int>(factor) * box[var].begin;
      const Int last = as<Int>(factor) * (box[var].end - 1);
      const Int falls = is_below(as<Int>(factor), 0);
      range.begin += choose(falls, last, first);
      range.end += choose(falls, first, last);
    }
    return range;
  }

  /// The size of that range, from the sizes of the variables' ranges.
  template <typename Extents>
  auto extent(const Extents& extents) const {
    using Int = typename Extents::value_type;
    Int size = 1;
    for (const auto& [var, factor] : terms)
      size += greatest(as<Int>(factor), 0 - as<Int>(factor)) * (greatest(extents[var], 1) - 1);
    return size;
  }

  /// `this + scale * other`
  Affine plus(const Affine& other, const IndexExpr& scale) const {
    Affine sum{{}, constant + scale * other.constant};
    for (const int var : Members{vars() | other.vars()}) {
      const IndexExpr factor = factor_of(var) + scale * other.factor_of(var);
      if (factor != 0) sum.terms.push_back({var, factor});
    }
    return sum;
  }

  bool operator==(const Affine&) const = default;
  std::strong_ordering operator<=>(const Affine& other) const {
    return terms != other.terms ? terms <=> other.terms : compare(constant, other.constant);
  }
};

}  // namespace kintile
