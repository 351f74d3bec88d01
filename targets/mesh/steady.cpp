#include "targets/mesh/steady.h"

#include <cmath>
#include <numeric>

namespace kintile::mesh {
namespace {

/// The two slopes may put the end of the run this far apart.
constexpr double kMostDoubt = 0.01;

bool is_steady(const Plan& plan, const StagePlan& stage, int at, int64_t trips) {
  const Loop& loop = stage.nest.loops[at];
  const auto first = std::ranges::find(stage.nest.loops, loop.var, &Loop::var);
  if (&*first != &loop || !loop.rotation.empty() || loop.block_cyclic) return false;
  for (const Instruction& instruction : stage.program.code) {
    const auto* begin = instruction.as<LoopBegin>();
    if (begin && begin->fully_masked != kNone &&
        has(stage.program.graph[begin->fully_masked].free, loop.var))
      return false;
    const Window* window = window_of(instruction);
    const bool moves = window && has(stage.program.buffers[window->buffer].vars, loop.var);
    const auto* load = instruction.as<Load>();
    if (moves && (plan.placements.find(window->tensor) || (load && load->clipped))) return false;
  }
  return std::ranges::all_of(stage.mapping.tiles, [&](const TileWork& work) {
    return std::ranges::all_of(work.items, [&](const WorkItem& item) {
      return stage.mapping.steps_of(loop).count(item.box[loop.var].size()) + 1 >= trips;
    });
  });
}

/// `last`, and `periods` more of what it adds to `before`.
Usage extended(const Usage& before, Usage last, double periods) {
  const auto extend = [&](double& value, double earlier) { value += (value - earlier) * periods; };
  extend(last.cycles, before.cycles);
  for (size_t engine = 0; engine < kEngineCount; ++engine)
    extend(last.engine_cycles[engine], before.engine_cycles[engine]);
  extend(last.port_cycles, before.port_cycles);
  extend(last.link_cycles, before.link_cycles);
  extend(last.dram_bytes, before.dram_bytes);
  extend(last.noc_bytes, before.noc_bytes);
  last.extrapolated = true;
  return last;
}

}  // namespace

double most_tasks(const Plan& plan, const StagePlan& stage) {
  const MappedStage view = plan.view(stage);
  const Blocking blocking(view);
  double tasks = 0;
  for (const Instruction& instruction : stage.program.code) {
    if (instruction.as<Compute>() || instruction.as<Reduce>() || window_of(instruction))
      tasks += blocking.entries(instruction.scope);
  }
  return tasks * static_cast<double>(stage.mapping.tiles.size());
}

std::optional<SteadyLoop> find_steady_loop(const Plan& plan, const StagePlan& stage) {
  constexpr int64_t kPeriodsRun = 6;
  // The pipeline fills within a few blocks of the innermost loop.
  constexpr double kLeastInnerBlocks = 8;
  const MappedStage view = plan.view(stage);
  const Blocking blocking(view);
  const Program& program = stage.program;
  int64_t num_stages = 1;
  for (const BufferMemory& memory : stage.memory)
    num_stages = std::lcm(num_stages, std::max(memory.num_stages, 1));

  std::optional<SteadyLoop> best;
  for (int scope = 1; scope < std::ssize(program.scopes); ++scope) {
    double inner_blocks = 1;
    for (int inner = scope + 1; inner < std::ssize(program.scopes); ++inner) {
      if (program.is_within(inner, scope))
        inner_blocks = std::max(inner_blocks, blocking.entries(inner) / blocking.entries(scope));
    }
    const int loop = program.scopes[scope].loop;
    const SteadyLoop candidate{
        loop, blocking.trips(loop),
        round_up(static_cast<int64_t>(std::ceil(kLeastInnerBlocks / inner_blocks)), num_stages)};
    if (candidate.trips < 2 * kPeriodsRun * candidate.period ||
        (best && candidate.trips * best->period <= best->trips * candidate.period)) {
      continue;
    }
    if (is_steady(plan, stage, loop, candidate.trips)) best = candidate;
  }
  return best;
}

std::optional<Usage> skip_ahead(const Plan& plan, size_t stage, const SteadyLoop& loop,
                                double most_cycles) {
  const auto run = [&](int64_t periods) {
    return emulate_trace(plan, stage,
                         make_trace(plan, plan.stages[stage], false, loop.keeping(periods)), {});
  };
  const double rest =
      static_cast<double>(loop.keeping(3).blocks) / static_cast<double>(loop.period);
  const Usage one = run(1);
  const Usage two = run(2);
  const Usage early = extended(one, two, rest + 1);
  if (early.cycles > 1.25 * most_cycles) return early;
  Usage late = extended(two, run(3), rest);
  const bool is_behind = std::min(early.cycles, late.cycles) > most_cycles;
  if (!is_behind && std::abs(early.cycles - late.cycles) > kMostDoubt * late.cycles) return {};
  // No engine or link is ever more than full, whatever the line says.
  const double dram_cycles = late.dram_bytes / dram_bytes_per_cycle(plan.machine.spec());
  const double fullest = std::max(
      {std::ranges::max(late.engine_cycles), late.port_cycles, late.link_cycles, dram_cycles});
  if (!is_behind && late.cycles < fullest) return {};
  return late;
}

}  // namespace kintile::mesh
