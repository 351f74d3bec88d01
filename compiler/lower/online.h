#pragma once

#include "compiler/ir/dag.h"

namespace kintile {

/// Rewrites each sum over a variable in `cut` that needs an earlier reduction over the same
/// variables, so that it reads that reduction's running value and rescales its own accumulator as
/// that value moves. Both then run in one pass. A sum that fits no rule stays as it is, and takes a
/// pass of its own. Updates `roots`.
void make_online(Dag& graph, std::span<NodeId> roots, VarSet cut);

/// True for `u - m`, where `m` is the max of `u`, finished or running.
bool is_below_its_maximum(const Dag& graph, NodeId difference);

/// The reductions whose running values an online sum reads.
std::vector<NodeId> statistics_of(const Dag& graph, NodeId reduction);

/// The reductions that must be finished before this node's operands can be computed, in order.
std::vector<NodeId> finished_before(const Dag& graph, NodeId id);

}  // namespace kintile
