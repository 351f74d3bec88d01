#pragma once

#include "compiler/ir/program.h"

namespace kintile {

/// A load of what an earlier one brought under another variable's name copies it from there, as
/// where one tensor is both the keys and the values.
void reuse_loads(Program& program, const Nest& nest);

/// Where a loop gathers each row of a table several times on average, the rows are loaded once
/// before the loop, and gathered on the tile. Each such axis of a table gets a variable.
void keep_tables(Program& program, const Pipeline& pipeline, const Nest& nest);

}  // namespace kintile
