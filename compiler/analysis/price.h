// What a Compute costs on a tile.
#pragma once

#include "compiler/ir/program.h"
#include "machine/rates.h"

namespace kintile {

struct Price {
  Engine engine = Engine::Vector;
  ContractionRate rate{};  ///< Of a contraction.
  /// Simple vector operations for each term, and for each element of the result.
  double term_ops = 0;
  double result_ops = 0;
  /// For each element of a side that a contraction works out as it goes, and that side's variables.
  double side_ops = 0;
  VarSet side_vars = 0;
  /// Set if the formula computes with indices: its operations, by the variables that they vary
  /// with, and those of its unmasked form. Work on a few indices is done once for each value.
  std::map<VarSet, double> masked_ops{}, unmasked_ops{};
};

/// The Price of each Compute of a Program.
class Prices {
 public:
  Prices() = default;
  /// Contractions whose buffers both hold `operand_type` run at that type's rate.
  Prices(const Program& program, const MachineSpec& machine, DType operand_type);

  const Price& operator[](const Compute& compute) const { return by_id_[compute.id]; }
  Engine engine_of(const Instruction& instruction) const {
    const auto* compute = instruction.as<Compute>();
    return compute ? (*this)[*compute].engine : Engine::Dma;
  }

 private:
  std::vector<Price> by_id_;
};

/// False for all but elementwise nodes. An integer widens as it is loaded, and a formula of the
/// steps that a kernel unrolls is a constant.
bool takes_an_op(const Dag& graph, NodeId id);
/// Simple vector operations that one elementwise node costs.
double op_cost(const MachineSpec& machine, Op op);

/// For a block with these extents, by variable.
double compute_cycles(const Program& program, const Compute& compute, const Price& price,
                      const MachineSpec& machine, std::span<const int64_t> extents,
                      bool is_unmasked = false);

/// What a scatter clears, adds and looks at, if its indices are spread evenly.
double scattered_elements(const Program& program, const Compute& compute,
                          std::span<const int64_t> extents);

/// For the DMA engine to copy a block within a tile.
double copy_cycles(const MachineSpec& machine, double bytes);

/// To add one buffer of this many elements into another.
double merge_cycles(const MachineSpec& machine, double elements);

inline double product_of(std::span<const int64_t> extents, VarSet vars) {
  double product = 1;
  for (const int var : Members{vars}) product *= static_cast<double>(extents[var]);
  return product;
}

}  // namespace kintile
