// Conditions on indices, as formulas of a block's bounds.
#pragma once

#include "compiler/ir/dag.h"

namespace kintile {

/// 1 only if the condition holds all over a box that is not empty.
IndexExpr holds_all_over(const Dag& graph, NodeId condition, const BoxExpr& box);

/// The part of one variable's range that a mask leaves, while the others are anywhere in theirs.
struct VisibleRange {
  RangeExpr range;
  /// Nothing more can be skipped. Otherwise each block must still be tested, as for `j % 4 == 0`.
  bool is_exact;
};

/// Solves `fully_masked` for `var`. It sees through sums, constant factors and divisors, and `abs`,
/// so causal, window and block masks become bounds.
VisibleRange visible_range(const Dag& graph, NodeId fully_masked, int var, const BoxExpr& box);

/// A part of one variable's range in which the condition is sure to hold, while the others are
/// anywhere in theirs. Empty if none is found; its end may lie before its begin.
std::optional<RangeExpr> sure_range(const Dag& graph, NodeId condition, int var,
                                    const BoxExpr& box);

}  // namespace kintile
