// Times a long loop from a few of its blocks.
#pragma once

#include "targets/mesh/simulation.h"

namespace kintile::mesh {

/// A loop whose blocks all do the same work, and send it to the same places.
struct SteadyLoop {
  int loop;
  int64_t trips;
  /// Enough blocks for every buffer to come back to its first slot.
  int64_t period;

  Skip keeping(int64_t periods) const { return {loop, trips - periods * period}; }
};

/// About as many tasks as the stage's Trace would have, or more.
double most_tasks(const Plan& plan, const StagePlan& stage);

/// The one that shortens the run most, if any is long enough.
std::optional<SteadyLoop> find_steady_loop(const Plan& plan, const StagePlan& stage);

/// Runs the stage with the loop cut to one, two and three periods, and extends the line through
/// them. Empty if they are not on a line. `most_cycles` is as in Watch.
std::optional<Usage> skip_ahead(const Plan& plan, size_t stage, const SteadyLoop& loop,
                                double most_cycles);

}  // namespace kintile::mesh
