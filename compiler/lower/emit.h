#pragma once

#include "compiler/ir/program.h"
#include "compiler/target.h"

namespace kintile {

struct EmitInput {
  const Pipeline& pipeline;
  const Stage& stage;
  const Nest& nest;
  const TargetTraits& traits;
  DType float_type;

  /// Then a contraction's kernel can do no elementwise work of its own.
  bool has_matrix_engine() const { return traits.matrix_engine_types.contains(float_type); }
};

/// Builds the loop nest on demand from the outputs, whose values are `roots`. Each value is
/// computed in the outermost loop that has its ranges. A reduction whose variable is cut goes
/// outside that variable's loops, and opens its own.
std::optional<Refusal> emit_loops(Program& program, const EmitInput& input,
                                  std::span<const NodeId> roots);

}  // namespace kintile
