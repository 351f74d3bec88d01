#pragma once

#include "compiler/ir/program.h"

namespace kintile {

/// Sets each buffer's `live`: from its first use to its last, with all of any loop that uses it
/// from inside. A block that may shift is left out, since a neighbour reads it a step later.
void find_lifetimes(Program& program, const Nest& nest);

}  // namespace kintile
