#pragma once

#include "compiler/ir/program.h"

namespace kintile {

struct EmitInput {
  const Pipeline& pipeline;
  const Stage& stage;
  const Nest& nest;
  /// Contractions run on the vector engine, so their kernels may do elementwise work as well.
  bool one_engine;
  /// Another tile's part of an accumulator arrives in a buffer, and is added from there.
  bool receives_parts;
  /// An accumulator may span whole loops; see `fuse_backward`.
  bool has_room;
};

/// Builds the loop nest on demand from the outputs, whose values are `roots`. Each value is
/// computed in the outermost loop that has its ranges. A reduction whose variable is cut goes
/// outside that variable's loops, and opens its own.
void emit_loops(Program& program, const EmitInput& input, std::span<const NodeId> roots);

}  // namespace kintile
