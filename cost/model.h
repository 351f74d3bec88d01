// The closed-form cost model. It runs no emulation, and takes microseconds.
#pragma once

#include "compiler/memory/plan.h"
#include "cost/trip_counts.h"
#include "machine/usage.h"

namespace kintile {

struct Estimate {
  Usage usage;
  /// Tasks that the emulator would run.
  double steps = 0;
};

/// Each back end has one.
class CostModel {
 public:
  virtual ~CostModel() = default;

  /// The time of one tile, and the traffic of all that are like it.
  virtual Estimate estimate(const MappedStage& stage, const Blocking& blocking,
                            const TileSample::Tile& tile) const = 0;
};

/// That of the slowest tile.
Estimate model_stage(const CostModel& model, const MappedStage& stage, const Blocking& blocking,
                     const TileSample& sample);

Estimate model_plan(const CostModel& model, const Plan& plan);

}  // namespace kintile
