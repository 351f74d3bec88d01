#pragma once

#include "machine/usage.h"
#include "targets/mesh/recording.h"
#include "targets/mesh/values.h"

namespace kintile::mesh {

struct Watch {
  Values* values = nullptr;
  Recording* recording = nullptr;
  /// The run stops once it is sure to take longer, and reports the least that it could take.
  double most_cycles = inf;
};

/// One stage, by discrete events. Each engine takes the oldest of its tasks whose slots are ready.
/// Throws RunError for an overflow, a dropped message or a deadlock.
Usage emulate_trace(const Plan& plan, size_t stage, const Trace& trace, const Watch& watch);

}  // namespace kintile::mesh
