// What can be known of integer and bool nodes from the ranges of the loop variables alone.
#pragma once

#include "compiler/ir/dag.h"
#include "support/limits.h"

namespace kintile {

/// Walks over a formula keep no memo, so they give up on trees larger than this.
inline constexpr int kLargestTree = 512;

/// Closed. A bool is false at 0 and true at 1.
struct Interval {
  int64_t low;
  int64_t high;

  bool is_inside(int64_t first, int64_t last) const { return low >= first && high <= last; }
};

/// Holds every value of the node in a box that is not empty. Sizes that are left open count as the
/// ones that heuristics go by, unless `largest_size` is given: then as anything from zero to that.
Interval interval_of(const Dag& graph, NodeId id, BoxView box, int64_t largest_size = 0);

/// The same in the whole box, while no open size is above `largest_size`.
Interval widest_interval(const Dag& graph, NodeId id, int64_t largest_size = kMaxDimSize);

/// The same for every partial sum of an integer term over `vars`.
Interval interval_of_sum(const Dag& graph, NodeId term, VarSet vars, int64_t largest_size);

inline bool always(const Dag& graph, NodeId condition, BoxView box) {
  return interval_of(graph, condition, box).low == 1;
}

/// The fraction of a box in which the condition is false. Space is cut at multiples of `cell` from
/// the box's corner, and a cell counts unless the condition is true all over it. Once the work
/// limit is reached, `undecided` is the fraction that an undecided part of many cells counts for.
double unmasked_fraction(const Dag& graph, NodeId fully_masked, Box box,
                         std::span<const int64_t> cell, int work_limit, double undecided);

}  // namespace kintile
