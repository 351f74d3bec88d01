#include "autotune/neighbours.h"

#include "search/space.h"
#include "support/interrupt.h"

namespace kintile {
namespace {

bool is_open_in(const Directives& kept, const Directive& call) {
  return call.is_derived() || std::ranges::any_of(kept, [&](const Directive& given) {
           const auto* tile = given.as<TileCall>();
           return tile && !tile->size && call.as<TileCall>() &&
                  tile->dim == call.as<TileCall>()->dim;
         });
}

/// Other calls for one stage.
std::vector<Directives> changes_to(const Plan& plan, size_t at, const Directives& kept) {
  const StagePlan& stage = plan.stages[at];
  const Directives& calls = stage.nest.directives;
  const std::vector<Var>& vars = stage.program.graph.vars;
  const MatrixSpec& matrix = plan.machine.spec().matrix;
  const auto size_for = [&](int var, int64_t blocks) {
    const int64_t size = ceil_div(stage.mapping.spans[var], blocks);
    return plan.traits().grid_of_blocks ? static_cast<int64_t>(std::bit_ceil<uint64_t>(size))
                                        : round_up(size, std::min(matrix.rows, matrix.cols));
  };
  std::vector<Directives> changed;
  for (const Loop& loop : stage.nest.loops) {
    if (loop.directive == kNone || !calls[loop.directive].as<TileCall>() ||
        !is_open_in(kept, calls[loop.directive]))
      continue;
    const int64_t size = *calls[loop.directive].as<TileCall>()->size;
    const auto below =
        static_cast<int64_t>(std::bit_floor<uint64_t>(std::max<int64_t>(size - 1, 1)));
    const auto above = static_cast<int64_t>(std::bit_ceil<uint64_t>(size + 1));
    const int64_t blocks = ceil_div(stage.mapping.spans[loop.var], size);
    for (const int64_t other : std::set{below, below / 2, above, size_for(loop.var, blocks + 1)}) {
      if (other == 0 || other == size) continue;
      std::get<TileCall>(changed.emplace_back(calls)[loop.directive].call).size = other;
    }
  }
  if (!kept.empty()) return changed;

  const auto is_loop = [](const Directive& call) { return call.as<TileCall>() != nullptr; };
  for (int var = 0; var < std::ssize(vars); ++var) {
    const int64_t span = stage.mapping.spans[var];
    if (has(stage.nest.looped, var) || span < 2 || !plan.problem.sizes.contains(vars[var].dim))
      continue;
    const Directive loop{TileCall{vars[var].dim, std::bit_floor<uint64_t>(span - 1)}};
    changed.push_back(joined(calls, {loop}));
    Directives& outermost = changed.emplace_back(calls);
    outermost.insert(std::ranges::find_if(outermost, is_loop), loop);
    // The same cut as another dim has, in its place.
    for (const Loop& other : stage.nest.loops) {
      if (other.directive == kNone || !is_loop(calls[other.directive])) continue;
      const int64_t blocks = ceil_div(stage.mapping.spans[other.var], other.size);
      if (blocks > 1)
        changed.emplace_back(calls)[other.directive] = {
            TileCall{vars[var].dim, size_for(var, blocks)}};
    }
  }
  const StageSpace space(plan.pipeline, plan.pipeline.stages[at], *plan.target,
                         plan.problem.float_type, {});
  Directives plain = calls;
  const auto is_fetch = [](const Directive& call) { return call.as<FetchCall>() != nullptr; };
  if (std::erase_if(plain, is_fetch) > 0) {
    changed.push_back(plain);
  } else {
    // More blocks often pay only with more slots.
    for (const Directives& resized : std::vector(changed))
      changed.push_back(joined(resized, space.fetches(3)));
  }
  for (const Directives& fetches : space.bufferings()) changed.push_back(joined(plain, fetches));
  return changed;
}

bool can_export(const Plan& plan) {
  return std::ranges::all_of(plan.stages, [&](const StagePlan& stage) {
    const MappedStage view = plan.view(stage);
    return plan.target->export_overflow(view, Blocking(view)) <= 1;
  });
}

}  // namespace

std::vector<Trial> neighbours_of(const Plan& plan, const Schedule& kept) {
  ScheduleParts given = split_schedule(kept);
  Staging staging{.placements = given.placements};
  for (size_t at = 0; at < plan.stages.size(); ++at) {
    staging.funcs.push_back(plan.pipeline.stages[at].func);
    staging.stages.push_back({{plan.stages[at].nest.directives}});
  }
  const bool is_exported = can_export(plan);
  std::vector<Trial> trials;
  std::vector<size_t> choice(plan.stages.size());
  for (size_t at = 0; at < plan.stages.size(); choice[at++] = 0) {
    for (const Directives& calls : changes_to(plan, at, given.stages[staging.funcs[at]])) {
      poll_interrupt();
      choice[at] = staging.stages[at].size();
      staging.stages[at].push_back({calls});
      OrRefusal<Plan> other =
          try_plan(plan.problem, *plan.target, staging.schedule(plan.problem.algorithm, choice));
      if (!other || (is_exported && !can_export(*other))) continue;
      const Estimate estimate = model_plan(*other);
      trials.push_back({other->schedule, estimate.usage.cycles, estimate.steps});
    }
  }
  return trials;
}

}  // namespace kintile
