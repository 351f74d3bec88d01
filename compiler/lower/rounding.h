#pragma once

#include "compiler/ir/stage.h"

namespace kintile {

/// Rounds both operands of each contraction to the matrix engine's type. A contraction that reads
/// an input declared with another type stays in f32. Updates `roots`.
void round_operands(Dag& graph, std::span<NodeId> roots, const Pipeline& pipeline, DType type);

/// For vector units with bf16 dot products: rounds the other operand of a large contraction that
/// has one operand in bf16. Updates `roots`.
void round_for_dot_products(Dag& graph, std::span<NodeId> roots, const Pipeline& pipeline);

}  // namespace kintile
