#include "compiler/pipeline.h"

#include "compiler/fuse/fuse.h"
#include "compiler/memory/fit.h"
#include "compiler/stage_passes.h"

namespace kintile {
namespace {

bool has_extras(const Program& program) {
  return std::ranges::any_of(program.code, [](const Instruction& at) {
    return (at.as<Compute>() && at.as<Compute>()->carry() != kNone) ||
           (at.as<Gather>() && at.as<Gather>()->source != kNone);
  });
}

/// Block sizes that were asked for count for more than fixed shapes, a table that is kept on the
/// tile, or a long sum's last digits.
OrRefusal<CompiledStage> compile_to_fit(StagePasses& passes, Nest& nest, bool is_frugal = false) {
  OrRefusal<CompiledStage> compiled = passes.run(nest, is_frugal);
  if (!compiled) return compiled;
  const MappedStage view = passes.view(nest, *compiled);
  if (std::optional<Refusal> own = passes.target().refusal_of(view)) return *own;
  const std::optional<Refusal> refusal = check_fit(view, Blocking(view));
  if (!refusal) return compiled;
  if (!view.mapping.fixed_blocks.empty()) {
    nest.may_fix_blocks = false;
    return compile_to_fit(passes, nest, is_frugal);
  }
  return has_extras(view.program) ? compile_to_fit(passes, nest, true) : *refusal;
}

StagePlan lay_out_memory(const MappedStage& view) {
  StagePlan stage{view.nest, view.program,           view.prices, view.mapping, view.layout,
                  {},        view.placements.bytes()};
  const Blocking blocking(view);
  for (int buffer = 0; buffer < std::ssize(stage.program.buffers); ++buffer) {
    BufferMemory& memory = stage.memory.emplace_back(memory_of(view, blocking, buffer));
    const int replaced = stage.layout.buffers[buffer].replaces;
    memory.offset = replaced != kNone ? stage.memory[replaced].offset
                    : blocking.overlay()
                        ? view.placements.bytes() + blocking.overlay()->offset_of(buffer)
                        : stage.sram_bytes;
    stage.sram_bytes = std::max(stage.sram_bytes, memory.slot_offset(memory.num_stages));
  }
  return stage;
}

void solve_loops(StagePlan& stage) {
  const Program& program = stage.program;
  BoxExpr box;
  for (int var = 0; mask_of(program) != kNone && var < std::ssize(program.graph.vars); ++var)
    box.push_back({IndexExpr::symbol(2 * var, "begin"), IndexExpr::symbol(2 * var + 1, "end")});
  stage.loops.resize(program.scopes.size());
  for (const Instruction& instruction : program.code) {
    const auto* begin = instruction.as<LoopBegin>();
    if (!begin) continue;
    const Loop& loop = stage.nest.loops[program.scopes[begin->body].loop];
    stage.loops[begin->body].steps = stage.mapping.steps_of(loop);
    if (begin->fully_masked != kNone)
      stage.loops[begin->body].visible =
          visible_range(program.graph, begin->fully_masked, loop.var, box);
  }
}

}  // namespace

Problem as_compiled(Problem problem, const Target& target) {
  problem.any_sizes |= target.traits().any_sizes;
  problem.narrow_temporaries = target.traits().narrow_temporaries &&
                               target.traits().matrix_engine_types.contains(problem.float_type);
  problem.cuts_blocks_short = target.traits().cuts_blocks_short && !problem.any_sizes;
  return problem;
}

OrRefusal<Plan> try_plan(const Problem& given, const Target& target, const Schedule& schedule) {
  for (const Directive& directive : schedule.data().directives) {
    if (const auto objection = target.objection_to(directive))
      return illegal(directive, "{}", *objection);
  }
  const Problem problem = as_compiled(given, target);
  ScheduleParts parts = split_schedule(schedule);
  Plan plan{problem, target.shared_from_this(), target.machine(), schedule,
            fuse(problem, parts.stored())};
  std::vector<Nest> nests;
  for (const Stage& stage : plan.pipeline.stages) {
    OrRefusal<Nest> nest = resolve_nest(plan.pipeline, stage, parts.stages[stage.func]);
    if (!nest) return nest.refusal();
    nests.push_back(std::move(*nest));
  }
  for (size_t at = 0; at < nests.size(); ++at) {
    StagePasses passes(target, plan.pipeline, at, problem.float_type, parts.placements, nests);
    OrRefusal<CompiledStage> compiled = compile_to_fit(passes, nests[at]);
    if (!compiled) return compiled.refusal();
    plan.placements = compiled->distributed->placements;
    plan.stages.push_back(lay_out_memory(passes.view(nests[at], *compiled)));
    if (!problem.any_sizes) solve_loops(plan.stages.back());
  }
  verify(plan);
  return plan;
}

Plan make_plan(const Problem& problem, const Target& target, const Schedule& schedule) {
  return try_plan(problem, target, schedule).or_raise();
}

}  // namespace kintile
