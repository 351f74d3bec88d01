// What a Compute costs on a tile.
#pragma once

#include "compiler/ir/program.h"

namespace kintile {

/// Gives each Compute its engine, and counts its operations. Contractions whose buffers both hold
/// `operand_type` run at that type's rate.
void price_computes(Program& program, const MachineSpec& machine, DType operand_type);

/// Simple vector operations that one elementwise node costs.
double op_cost(const MachineSpec& machine, Op op);

/// For a block with these extents, by variable.
double compute_cycles(const Program& program, const Compute& compute, const MachineSpec& machine,
                      std::span<const int64_t> extents);

/// What a scatter clears, adds and looks at, if its indices are spread evenly.
double scattered_elements(const Program& program, const Compute& compute,
                          std::span<const int64_t> extents);

/// To add one buffer of this many elements into another.
double merge_cycles(const MachineSpec& machine, double elements);

inline double product_of(std::span<const int64_t> extents, VarSet vars) {
  double product = 1;
  for (const int var : Members{vars}) product *= static_cast<double>(extents[var]);
  return product;
}

}  // namespace kintile
