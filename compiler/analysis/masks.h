// Finds the index conditions under which work can be left out.
#pragma once

#include "compiler/ir/program.h"

namespace kintile {

/// A condition under which the reduction's term is its identity. It is on indices alone, unless
/// `with_data` lets it read stored tensors too.
NodeId fully_masked_where(Dag& graph, NodeId reduction, bool with_data = false);

/// True if the condition needs no result of a reduction or a scan.
bool is_quick_to_test(const Dag& graph, NodeId condition);

/// `is_operand` tells where the formula ends. Empty if it tests no index.
std::optional<Unmasked> without_masks(Dag& graph, NodeId formula,
                                      const std::function<bool(NodeId)>& is_operand);

}  // namespace kintile
