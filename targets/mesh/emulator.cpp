#include "targets/mesh/emulator.h"

#include "targets/mesh/steady.h"

namespace kintile::mesh {
namespace {

/// Fewer tasks than this take a fraction of a second.
constexpr double kLeastTasksToSkip = 4e5;
constexpr double kMostRecordedTasks = 4e6;

Usage emulate_stage(const Plan& plan, size_t at, const Watch& watch) {
  const StagePlan& stage = plan.stages[at];
  // Reading ahead does not repeat with a loop, so it cannot be extrapolated.
  const bool reads_ahead = at == 0 && !plan.problem.surroundings.reads_ahead.empty();
  const double tasks = watch.values || reads_ahead ? 0 : most_tasks(plan, stage);
  const std::optional<SteadyLoop> loop =
      tasks > (watch.recording ? kMostRecordedTasks : kLeastTasksToSkip)
          ? find_steady_loop(plan, stage)
          : std::nullopt;
  Skip skip;
  if (loop && watch.recording) {
    skip = loop->keeping(3);
    watch.recording->blocks_left_out += skip.blocks;
  } else if (loop) {
    if (const std::optional<Usage> usage = skip_ahead(plan, at, *loop, watch.most_cycles))
      return *usage;
  }
  return emulate_trace(plan, at, make_trace(plan, stage, watch.values != nullptr, skip), watch);
}

}  // namespace

Usage emulate_plan(const Plan& plan, const Watch& watch) {
  Usage total;
  for (size_t at = 0; at < plan.stages.size() && total.cycles <= watch.most_cycles; ++at)
    total.append(
        emulate_stage(plan, at, {watch.values, watch.recording, watch.most_cycles - total.cycles}));
  if (watch.values) watch.values->collect();
  return total;
}

}  // namespace kintile::mesh
