#pragma once

#include "compiler/ir/dag.h"

namespace kintile {

/// A float sum of `select(index == var, term, 0)`, in which nothing else has that variable. It adds
/// each term to one place, instead of testing every place.
struct Scatter {
  int var;
  NodeId index;
  NodeId term;
};

std::optional<Scatter> as_scatter(const Dag& graph, NodeId id);

}  // namespace kintile
