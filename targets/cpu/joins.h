// Finds the short variables that a block kernel does better to run through as one axis. That makes
// a convolution one matrix product, of the filters and of the windows' pixels.
#pragma once

#include "compiler/memory/layout.h"
#include "machine/cpu.h"

namespace kintile::cpu {

Joins find_joins(const LayoutInput& input, const Cpu& cpu);

/// The variables whose link to an inner one holds in all of a kernel's buffers and formulas.
VarSet outer_members(const Program& program, const Joins& joins, const Compute& compute);

/// True if the window's tensor lies as the joins of `members` need.
bool lies_joined(const LayoutInput& input, const Joins& joins, const Window& window,
                 VarSet members);

}  // namespace kintile::cpu
