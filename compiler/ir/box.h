// Ranges, boxes and affine forms over a stage's loop variables.
#pragma once

#include <algorithm>
#include <bit>
#include <compare>
#include <cstdint>
#include <cstdlib>
#include <span>
#include <vector>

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

/// Half-open.
struct Range {
  int64_t begin = 0;
  int64_t end = 0;

  int64_t size() const { return end - begin; }
  bool empty() const { return end <= begin; }
  Range clipped_to(Range other) const {
    return {std::max(begin, other.begin), std::min(end, other.end)};
  }
  auto operator<=>(const Range&) const = default;
};

/// A range for each loop variable, or for each axis of a buffer.
using Box = std::vector<Range>;
using BoxView = std::span<const Range>;

inline double volume(BoxView box, VarSet vars = ~VarSet{0}) {
  double product = 1;
  for (size_t at = 0; at < box.size(); ++at) {
    if (has(vars, static_cast<int>(at)))
      product *= static_cast<double>(std::max<int64_t>(box[at].size(), 0));
  }
  return product;
}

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
inline Range even_part(Range whole, int64_t part, int64_t parts, int64_t grain = 1) {
  const int64_t units = (whole.size() + grain - 1) / grain;
  const auto edge = [&](int64_t at) {
    return std::min(whole.end,
                    whole.begin + (at * (units / parts) + std::min(at, units % parts)) * grain);
  };
  return {edge(part), edge(part + 1)};
}

/// A constant plus multiples of loop variables.
struct Affine {
  struct Term {
    int var;
    int64_t factor;
    auto operator<=>(const Term&) const = default;
  };

  std::vector<Term> terms;  ///< Sorted by variable, with no zero factor.
  int64_t constant = 0;

  static Affine of(int var) { return {{{var, 1}}, 0}; }

  VarSet vars() const {
    VarSet set = 0;
    for (const Term& term : terms) set |= bit(term.var);
    return set;
  }

  int64_t factor_of(int var) const {
    const auto found = std::ranges::find(terms, var, &Term::var);
    return found == terms.end() ? 0 : found->factor;
  }

  /// The values that it takes in a box that is not empty.
  Range over(BoxView box) const {
    Range range{constant, constant + 1};
    for (const auto [var, factor] : terms) {
      const int64_t first = factor * box[var].begin;
      const int64_t last = factor * (box[var].end - 1);
      range.begin += std::min(first, last);
      range.end += std::max(first, last);
    }
    return range;
  }

  /// The size of that range, from the sizes of the variables' ranges.
  int64_t extent(std::span<const int64_t> extents) const {
    int64_t size = 1;
    for (const auto [var, factor] : terms)
      size += std::abs(factor) * std::max<int64_t>(extents[var] - 1, 0);
    return size;
  }

  /// `this + scale * other`
  Affine plus(const Affine& other, int64_t scale) const {
    Affine total{{}, constant + scale * other.constant};
    for (const int var : Members{vars() | other.vars()}) {
      const int64_t factor = factor_of(var) + scale * other.factor_of(var);
      if (factor != 0) total.terms.push_back({var, factor});
    }
    return total;
  }

  auto operator<=>(const Affine&) const = default;
};

}  // namespace kintile
