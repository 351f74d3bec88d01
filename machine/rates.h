// What one block costs on a tile. The cost model and the emulator both charge these.
#pragma once

#include "machine/spec.h"

namespace kintile {

enum class Engine : uint8_t { Matrix, Vector, Dma };
inline constexpr size_t kEngineCount = 3;

/// How a machine runs a contraction.
struct ContractionRate {
  DType operands;  ///< What the operands are rounded to.
  Engine engine;
  double flops_per_cycle;
  int64_t rows, cols, depth;  ///< A block is padded to multiples of these.
  double startup_cycles;
  /// What the engine keeps up once started, which may be less than its peak.
  double sustained_flops_per_cycle;
};

/// A type with no rate runs as f32, on the vector engine if need be.
ContractionRate contraction_rate(const MachineSpec& machine, DType inputs);

/// The matrix engine's fastest type of 16 bits or more; f32 if it has none.
DType native_type(const MachineSpec& machine);

/// Cycles for one simple operation on each of `elements`, which are padded to whole vectors.
double vector_cycles(const MachineSpec& machine, double elements);

/// Of all DRAM ports together.
double dram_bytes_per_cycle(const MachineSpec& machine);

}  // namespace kintile
