#pragma once

#include <array>

#include "machine/rates.h"

namespace kintile {

/// What a run takes of a machine, by the cost model or by the emulator.
struct Usage {
  double cycles = 0;
  /// Cycles of work on the busiest of each kind.
  std::array<double, kEngineCount> engine_cycles{};
  double port_cycles = 0;
  double link_cycles = 0;

  double dram_bytes = 0;
  /// Delivered from one tile to another, counted once for each receiver.
  double noc_bytes = 0;
  double sram_peak_bytes = 0;
  /// Some of it was extended from the first blocks of a loop.
  bool extrapolated = false;

  double& busy(Engine engine) { return engine_cycles[static_cast<size_t>(engine)]; }
  double busy(Engine engine) const { return engine_cycles[static_cast<size_t>(engine)]; }

  /// Adds a stage that runs after this one.
  void append(const Usage& next) {
    cycles += next.cycles;
    for (size_t engine = 0; engine < kEngineCount; ++engine)
      engine_cycles[engine] += next.engine_cycles[engine];
    port_cycles += next.port_cycles;
    link_cycles += next.link_cycles;
    dram_bytes += next.dram_bytes;
    noc_bytes += next.noc_bytes;
    sram_peak_bytes = std::max(sram_peak_bytes, next.sram_peak_bytes);
    extrapolated |= next.extrapolated;
  }
};

}  // namespace kintile
