#pragma once

#include <set>

#include "compiler/ir/dag.h"

namespace kintile {

/// Reductions over the same variables that share one loop over their blocks.
struct FusedLoop {
  /// Running statistics, such as a row's max, whose unfinished values the others read. They are
  /// updated first.
  std::vector<NodeId> statistics;
  std::vector<NodeId> others;

  std::vector<NodeId> members() const {
    std::vector<NodeId> all = statistics;
    all.insert(all.end(), others.begin(), others.end());
    return all;
  }
};

/// The fused loop that computes `wanted`. It takes along each of `waiting` that reads the same
/// blocks and needs no member finished. One with a variable in `closed`, whose loop is not open
/// here, comes only if it shares a running statistic, since its accumulator would have to span that
/// loop.
FusedLoop fuse_reductions(const Dag& graph, NodeId wanted, const std::set<NodeId>& waiting,
                          VarSet closed);

/// Fuses a backward pass, such as dQ with dK and dV: adds the sums of `waiting` that need a product
/// which the loop computes anyway, but reduce it along its other side. Their accumulators span the
/// whole loop, so the target must have room. `batch` are the variables that all must agree on. True
/// if it added any.
bool fuse_backward(const Dag& graph, FusedLoop& fused, const std::set<NodeId>& waiting,
                   VarSet batch);

}  // namespace kintile
