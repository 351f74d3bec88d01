#include "targets/mpi/rank_program.h"

#include "targets/mpi/verify.h"

namespace kintile::mpi {

RankProgram compile_for_rank(const Plan& plan, const StagePlan& stage,
                             const std::vector<bool>& is_whole, int rank, int threads) {
  Trace trace = make_trace(plan, stage, true);
  for (TileTrace& tile : trace.tiles) {
    const TaskOrder order = hoist_loads(stage.program, tile);
    verify_order(stage, tile, order);
    tile.tasks = reordered(tile.tasks, order);
  }
  RankSchedule schedule = schedule_rank(stage, trace, is_whole, rank);
  for (int other = 0; other < std::ssize(trace.tiles); ++other) {
    if (other != rank) trace.tiles[other] = {};
  }
  Strips strips = cut_strips(stage, trace, rank, threads);
  RankProgram program{rank, threads, std::move(trace), std::move(schedule), std::move(strips)};
  verify_strips(stage, program);
  return program;
}

}  // namespace kintile::mpi
