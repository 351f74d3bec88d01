// Formulas of sizes and params, which C works out once and passes to block kernels.
#pragma once

#include "targets/cpu/export/c_scope.h"

namespace kintile::cpu {

/// Defines the values of these uniform nodes. Returns the word that passes each to a kernel.
std::map<NodeId, std::string> define_uniforms(CScope& scope, const Dag& graph,
                                              const std::vector<NodeId>& nodes);

}  // namespace kintile::cpu
