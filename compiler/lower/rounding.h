#pragma once

#include "compiler/ir/stage.h"

namespace kintile {

/// Rounds both operands of each contraction to the matrix engine's type. A contraction that reads
/// an input declared with another type stays in f32. Updates `roots`.
void round_operands(Graph& graph, std::span<NodeId> roots, const Pipeline& pipeline, DType type);

}  // namespace kintile
