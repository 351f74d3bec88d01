#pragma once

#include "compiler/ir/program.h"

namespace kintile {

/// Works back from the stores to which tiles need each value, so that one tile stores each element
/// and none computes what it does not use. That also decides who gets a reduced accumulator. Tiles
/// that reduce together must be at the same block: this stops them skipping blocks, and refuses a
/// rotation that sets them apart.
std::optional<Refusal> assign_owners(Program& program, const Nest& nest);

}  // namespace kintile
