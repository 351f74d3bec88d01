// What can be known of integer and bool nodes from the ranges of the loop variables alone.
#pragma once

#include "compiler/ir/graph.h"

namespace kintile {

/// Closed. A bool is false at 0 and true at 1.
struct Interval {
  int64_t low;
  int64_t high;

  bool is_inside(int64_t first, int64_t last) const { return low >= first && high <= last; }
};

/// Holds every value of the node in a box that is not empty.
Interval interval_of(const Graph& graph, NodeId id, BoxView box);

inline bool always(const Graph& graph, NodeId condition, BoxView box) {
  return interval_of(graph, condition, box).low == 1;
}

/// The node as an affine form, if it is one over the whole range of its variables.
std::optional<Affine> affine_of(const Graph& graph, NodeId id);

/// The fraction of a box in which the condition is false. Space is cut at multiples of `cell` from
/// the box's corner, and a cell counts unless the condition is true all over it. Once the work
/// limit is reached, `undecided` is the fraction that an undecided part of many cells counts for.
double unmasked_fraction(const Graph& graph, NodeId fully_masked, Box box,
                         std::span<const int64_t> cell, int work_limit, double undecided);

}  // namespace kintile
