// Takes blocks from their buffers, and lets go of them.
#pragma once

#include "targets/ttlang/dataflow.h"

namespace kintile::ttlang {

/// Gives the matrix unit a copy of each value that the vector unit reads too. Then adds the Wait,
/// Touch and Pop steps: a block is held from its first reader to its last, but never across the
/// edge of a body that writes it.
void add_holds(Dataflow& flow, const Program& program);

/// The values that a step of the compute kernel reads or writes, those of its body too.
void add_accesses(const Step& step, std::set<int>& read, std::set<int>& written);

}  // namespace kintile::ttlang
