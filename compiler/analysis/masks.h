// Finds the index conditions under which work can be left out.
#pragma once

#include "compiler/ir/program.h"

namespace kintile {

/// A condition on indices alone under which the reduction's term is its identity.
NodeId fully_masked_where(Graph& graph, NodeId reduction);

/// `is_operand` tells where the formula ends. Empty if it tests no index.
std::optional<Unmasked> without_masks(Graph& graph, NodeId formula,
                                      const std::function<bool(NodeId)>& is_operand);

}  // namespace kintile
