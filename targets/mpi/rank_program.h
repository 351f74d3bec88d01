// All that one rank does in a stage. It is made once, and the executor only follows it.
#pragma once

#include "targets/mpi/rank_schedule.h"
#include "targets/mpi/strips.h"

namespace kintile::mpi {

struct RankProgram {
  int rank;
  int threads;
  Trace trace;  ///< With this rank's tasks only, and its loads hoisted.
  RankSchedule schedule;
  Strips strips;

  const TileTrace& tile() const { return trace.tiles[rank]; }
};

/// Runs the passes of this back end, and verifies them. `is_whole` is as for `schedule_rank`.
RankProgram compile_for_rank(const Plan& plan, const StagePlan& stage,
                             const std::vector<bool>& is_whole, int rank, int threads);

}  // namespace kintile::mpi
