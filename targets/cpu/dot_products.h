// Chooses the contractions that use dot product instructions, and the buffers that are interleaved
// for them.
#pragma once

#include "compiler/memory/layout.h"
#include "machine/cpu.h"

namespace kintile::cpu {

/// With fewer uses of each element, interleaving an operand takes longer than it saves.
inline constexpr double kLeastInterleavedReuse = 12;

/// See TargetTraits::dot_product_gains.
std::map<DType, double> dot_product_gains(const Cpu& cpu);

/// How many terms one instruction could add, going by the types of a contraction's operands.
int dot_group(const Program& program, const Compute& compute, const Cpu& cpu);

/// Sets `group` and `in_tiles` of the tilings, and `interleaved_axis` of the buffers. The lanes
/// must be chosen, for `sizes`.
void choose_dot_products(const LayoutInput& input, const Cpu& cpu, std::span<const int64_t> sizes,
                         Layout& layout);

}  // namespace kintile::cpu
