#include "targets/triton/mask_survey.h"

#include <ranges>

namespace kintile::triton {

std::optional<MaskSurvey> survey_of(const KernelScope& scope, const For& loop) {
  constexpr double kMostElements = 2048;
  const Program& program = scope.stage.program;
  const int begin = program.code[loop.end].as<LoopEnd>()->begin;
  const int body = program.code[begin].as<LoopBegin>()->body;
  int skip = begin + 1;
  for (; !program.code[skip].as<SkipUnless>(); ++skip) {
    if (skip == loop.end || program.code[skip].as<LoopBegin>()) return {};
  }
  if (!scope.kernel.runs[skip]) return {};

  MaskSurvey survey{skip, nullptr, {}, 0, false};
  std::set<int> needed{program.code[skip].as<SkipUnless>()->buffer};
  double others = 1;
  bool reads_along = false;
  for (int at = skip - 1; at > begin; --at) {
    const Instruction& instruction = program.code[at];
    const auto is_needed = [&](int buffer) { return needed.contains(buffer); };
    if (instruction.as<Alloc>() || std::ranges::none_of(writes_of(instruction), is_needed))
      continue;
    const auto* compute = instruction.as<Compute>();
    const VarSet vars = scope.kernels.vars_of(instruction);
    for (const int var : Members{vars & ~bit(loop.var)}) {
      if (!scope.kernels.is_block(var, body)) return {};
    }
    if (survey.count) {
      const bool is_plain = !compute || compute->as<Compute::Map>() ||
                            (compute->is_in_block() && !has(compute->reduced(), loop.var));
      if (!is_plain || scope.kernels.is_in_memory(writes_of(instruction)[0])) return {};
      survey.inputs.insert(survey.inputs.begin(), at);
    } else if (survey.count = compute; !compute || !has(compute->reduced(), loop.var)) {
      return {};
    }
    reads_along |= !compute && has(vars, loop.var);
    others = std::max(others, scope.kernel.elements(vars & ~bit(loop.var)));
    for (const int buffer : reads_of(instruction)) needed.insert(buffer);
  }
  if (!survey.count || others >= kMostElements) return {};
  const auto is_extreme = [&](NodeId id) {
    return program.graph[id].in_block && program.graph[id].op != Op::Add;
  };
  // What was read before the loop is in blocks of another length.
  for (const int buffer : needed) {
    if (has(program.buffers[buffer].vars, loop.var) && program.buffers[buffer].scope != body)
      return {};
  }
  const bool has_bounds =
      std::ranges::any_of(program.graph.reachable({&survey.count->term, 1}), is_extreme);
  survey.lanes = static_cast<int64_t>(kMostElements / others);
  survey.expects_holes = reads_along && !has_bounds;
  return survey;
}

}  // namespace kintile::triton
