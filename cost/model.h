// The closed-form cost model. It runs no emulation, and takes microseconds.
#pragma once

#include "compiler/pipeline.h"
#include "cost/trip_counts.h"
#include "machine/usage.h"

namespace kintile {

struct Estimate {
  Usage usage;
  /// Tasks that the emulator would run.
  double steps = 0;
};

/// Engines, ports and DRAM work at once, so the slowest sets the pace; start and end are added.
Estimate model_mesh(const MappedStage& stage, const Blocking& blocking,
                    const TileSample::Tile& tile);

/// A core does one thing at a time, and pays for what misses its caches.
Estimate model_host(const MappedStage& stage, const Blocking& blocking,
                    const TileSample::Tile& tile);

/// A rank cuts a block into strips of about this many rows, which use each element of the other
/// operand often enough.
inline constexpr int64_t kStripRows = 64;

/// An MPI rank also does one thing at a time, since its own core copies each message.
Estimate model_rank(const MappedStage& stage, const TileSample::Tile& tile);

Estimate model_stage(const MappedStage& stage, const Blocking& blocking, const TileSample& sample);

Estimate model_plan(const Plan& plan);

}  // namespace kintile
