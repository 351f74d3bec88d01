// Dot product instructions. Each multiplies the elements of two words, and adds to their lane.
#pragma once

#include "targets/cpu/codegen/loops.h"

namespace kintile::cpu::ir {

/// Halide cannot write Arm's bf16 dot product. A kernel gets the int8 one, which takes the same
/// registers, and `with_bf16_dots` then renames it in the LLVM IR or the assembly.
bool has_stand_ins(const KernelSpec& spec, const Cpu& cpu);
std::string with_bf16_dots(const std::string& listing);

/// Adds the product of the words at a site to `sum`. The site's `k` counts words.
Value add_dot_product(Body& body, const KernelContext& kernel, const Value& sum, const Site& site);

/// x86 multiplies only bytes of mixed signs, and Arm only those of one sign. For other pairs, the
/// top bit of one side's bytes is flipped, and each sum then holds an excess.
bool has_excess(const KernelContext& kernel);
/// Adds the excess of those words, which is the same for every n.
Value add_excess(Body& body, const KernelContext& kernel, const Value& sum, const Site& site);

}  // namespace kintile::cpu::ir
