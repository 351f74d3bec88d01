#pragma once

#include <set>

#include "compiler/ir/graph.h"

namespace kintile {

/// Reductions over the same variables that run in one pass over their blocks.
struct Pass {
  /// Those whose running values others read. They are updated first.
  std::vector<NodeId> leaders;
  std::vector<NodeId> others;

  std::vector<NodeId> members() const {
    std::vector<NodeId> all = leaders;
    all.insert(all.end(), others.begin(), others.end());
    return all;
  }
};

/// The pass that computes `wanted`. It takes along each of `waiting` that reads the same blocks and
/// needs no member finished. One with a variable in `closed`, whose loop is not open here, comes
/// only if it shares a leader, since its total would have to span that loop.
Pass gather_pass(const Graph& graph, NodeId wanted, const std::set<NodeId>& waiting, VarSet closed);

/// Adds the sums of `waiting` that need a product which the pass computes anyway, but reduce it
/// along its other side. Their totals span the pass's loops, which takes memory that only the host
/// has. `batch` are the variables that all must agree on. True if it added any.
bool add_crossing(const Graph& graph, Pass& pass, const std::set<NodeId>& waiting, VarSet batch);

}  // namespace kintile
