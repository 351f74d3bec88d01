#include "compiler/lower/ownership.h"

namespace kintile {
namespace {

VarSet own_vars(const Program& program, const Instruction& instruction) {
  if (const auto* compute = instruction.as<Compute>()) return compute->vars();
  if (const auto* reduce = instruction.as<Reduce>())
    return program.buffers[reduce->buffer].vars | reduce->vars;
  const Window* window = window_of(instruction);
  return window ? program.buffers[window->buffer].vars : ~VarSet{0};
}

void find_owners(Program& program, VarSet distributed) {
  // For each buffer, the variables of which only the first part's tile needs it.
  std::vector<VarSet> spared(program.buffers.size(), distributed);
  for (bool changed = true; changed;) {
    changed = false;
    for (auto at = program.code.rbegin(); at != program.code.rend(); ++at) {
      at->first_part_only = distributed & ~own_vars(program, *at);
      for (const int buffer : writes_of(*at)) at->first_part_only &= spared[buffer];
      for (const int buffer : reads_of(*at)) {
        changed |= !is_subset(spared[buffer], at->first_part_only);
        spared[buffer] &= at->first_part_only;
      }
    }
  }
}

std::optional<Refusal> keep_in_step(Program& program, const Nest& nest, int position) {
  const Instruction& instruction = program.code[position];
  const VarSet vars = instruction.as<Reduce>()->vars;
  for (int at = 0; at < position; ++at) {
    auto* begin = std::get_if<LoopBegin>(&program.code[at].what);
    if (!begin || begin->end < position) continue;
    if (begin->fully_masked != kNone && (program.graph[begin->fully_masked].free & vars) != 0)
      begin->fully_masked = kNone;
    const Loop& loop = nest.loops[program.scopes[begin->body].loop];
    for (const Spread& spread : nest.spreads) {
      const auto is_reduced = [&](int var) { return has(vars, var); };
      const auto crosses = [&](Axis axis) { return axes_overlap(axis, spread.axis); };
      if (!std::ranges::any_of(spread.vars, is_reduced) ||
          !std::ranges::any_of(loop.rotation, crosses))
        continue;
      return illegal(
          nest.directives[loop.rotated_by],
          "tiles that combine '{}' because of {} would be at different blocks; rotate over "
          "another axis, or not at all",
          program.buffers[instruction.as<Reduce>()->buffer].name,
          describe(nest.directives[spread.directive]));
    }
  }
  return {};
}

/// True if one tile of a reduction group could skip a combine at which the others wait.
bool skips_out_of_step(const Program& program, int position) {
  const auto* skip = program.code[position].as<SkipUnless>();
  return skip && std::any_of(program.code.begin() + position,
                             program.code.begin() + end_of_scope(program, position),
                             [&](const Instruction& at) {
                               return at.as<Reduce>() &&
                                      (at.as<Reduce>()->vars & (skip->kept | skip->reduced)) != 0;
                             });
}

/// True if some value in a skip's scope needs all of the variable that it would cut short.
bool needs_whole_range(const Program& program, int position, int var) {
  const int scope = program.code[position].scope;
  return std::any_of(program.code.begin() + position,
                     program.code.begin() + end_of_scope(program, position),
                     [&](const Instruction& at) {
                       const auto* compute = at.as<Compute>();
                       if (!compute || !has(compute->vars(), var)) return false;
                       return compute->as<Compute::Scan>() || compute->as<Compute::Top>() ||
                              (has(compute->reduced(), var) &&
                               program.is_within(program.buffers[compute->out].scope, scope));
                     });
}

}  // namespace

std::optional<Refusal> assign_owners(Program& program, const Nest& nest) {
  for (auto at = static_cast<int>(program.code.size()); at-- > 0;) {
    auto* skip = std::get_if<SkipUnless>(&program.code[at].what);
    if (skip && skip->ends != kNone && needs_whole_range(program, at, skip->ends))
      skip->ends = kNone;
    if (skips_out_of_step(program, at)) erase_instruction(program, at);
  }
  find_owners(program, nest.distributed);
  for (int at = 0; at < static_cast<int>(program.code.size()); ++at) {
    auto* reduce = std::get_if<Reduce>(&program.code[at].what);
    if (!reduce) continue;
    reduce->to_all = std::any_of(program.code.begin() + at + 1, program.code.end(),
                                 [&](const Instruction& later) {
                                   return std::ranges::count(reads_of(later), reduce->buffer) > 0 &&
                                          !is_subset(reduce->vars, later.first_part_only);
                                 });
    if (std::optional<Refusal> refusal = keep_in_step(program, nest, at)) return refusal;
  }
  return {};
}

}  // namespace kintile
