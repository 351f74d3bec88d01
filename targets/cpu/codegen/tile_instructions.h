// Halide cannot declare LLVM's tile intrinsics, as they have no result. So a kernel calls functions
// whose names spell the instructions, and each call is then replaced in the listing.
#pragma once

#include "targets/cpu/codegen/body.h"

namespace kintile::cpu::ir {

/// `tiles` are register numbers, in Intel's order. `memory` is empty, an address, or an address and
/// the bytes from one row to the next.
Stmt tile_instruction(const std::string& mnemonic, const std::vector<int>& tiles,
                      const std::vector<Value>& memory = {});

std::string assembly_with_tiles(const std::string& assembly);
std::string llvm_ir_with_tiles(const std::string& ir);

}  // namespace kintile::cpu::ir
