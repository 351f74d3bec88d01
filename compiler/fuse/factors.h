// A dim that an index divides evenly becomes several variables, so that the index is affine.
#pragma once

#include "compiler/ir/dag.h"

namespace kintile {

/// By dim, how far a step of each part but the innermost moves. Each divides the one before.
using Factors = std::map<std::string, std::vector<IndexExpr>>;

/// One variable for each part, outermost first. `name` is the dim's, primed for a second loop.
std::vector<Var> parts_of(const std::string& name, const IndexExpr& size, const Factors& factors);

/// Adds a part that takes the index nearer to being affine, if there is one. It divides none of
/// `whole`.
bool add_factor(const Dag& graph, NodeId index, VarSet whole, Factors& factors);

}  // namespace kintile
