// Finds the indices that are affine, and proves their range for all sizes.
#pragma once

#include "compiler/ir/dag.h"

namespace kintile {

/// The node as an affine form, if it is one over the whole range of its variables.
std::optional<Affine> affine_of(const Dag& graph, NodeId id);

/// True if it can be shown that the form is at least zero wherever its variables are in range.
inline bool never_negative(const Dag& graph, const Affine& form) {
  return form.over(graph.open_box()).begin.never_negative();
}

/// The same for its being from zero to below `size`.
inline bool always_within(const Dag& graph, const Affine& form, const IndexExpr& size) {
  const RangeExpr range = form.over(graph.open_box());
  return range.begin.never_negative() && (size - range.end).never_negative();
}

}  // namespace kintile
