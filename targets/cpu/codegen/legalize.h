#pragma once

#include "machine/cpu.h"
#include "targets/cpu/codegen/body.h"

namespace kintile::cpu::ir {

/// Rewrites what Halide cannot compile, or only with a warning, for an instruction set.
Stmt legalize(const Stmt& code, Isa isa);

}  // namespace kintile::cpu::ir
