// Chooses among the spellings of one integer operation.
#pragma once

#include "compiler/ir/dag.h"

namespace kintile {

/// As Dag::map. On indices, a shift or a mask of low bits becomes the arithmetic that affine
/// forms are made from. On data, a division by a power of two becomes a shift, which vectors can
/// do.
NodeId integer_map(Dag& graph, Op op, NodeId a, NodeId b);

/// The node without the casts on top of it that change no value.
NodeId without_widening(const Dag& graph, NodeId id);

}  // namespace kintile
