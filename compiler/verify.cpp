#include <cmath>

#include "compiler/pipeline.h"

namespace kintile {
namespace {

template <typename... Args>
void require(bool holds, fmt::format_string<Args...> format, Args&&... args) {
  if (holds) return;
  fail<RunError>("the compiler made an invalid program: {}",
                 fmt::format(format, std::forward<Args>(args)...));
}

/// Buffers are allocated around their uses and written before they are read, and an accumulator
/// over distributed variables is reduced across tiles.
void verify_program(const Program& program, const Nest& nest) {
  std::vector<bool> allocated(program.buffers.size());
  std::vector<bool> written(program.buffers.size());
  std::vector<VarSet> unreduced(program.buffers.size());
  const auto check_reachable = [&](int buffer, const Instruction& instruction) {
    const Buffer& block = program.buffers[buffer];
    require(allocated[buffer] && program.is_within(instruction.scope, block.scope),
            "'{}' is used where it is not allocated", block.name);
  };
  for (const Instruction& instruction : program.code) {
    if (const auto* alloc = instruction.as<Alloc>()) allocated[alloc->buffer] = true;
    const auto* compute = instruction.as<Compute>();
    for (const int buffer : reads_of(instruction)) {
      const Buffer& block = program.buffers[buffer];
      check_reachable(buffer, instruction);
      require(written[buffer], "'{}' is read before it is written", block.name);
      require(!compute || is_subset(block.vars, compute->vars()),
              "'{}' has a dim that its reader lacks", block.name);
    }
    for (const int buffer : writes_of(instruction)) {
      check_reachable(buffer, instruction);
      require(!compute || compute->start() != Compute::Start::Continue || written[compute->out],
              "'{}' is added to before it is written", program.buffers[buffer].name);
      written[buffer] = true;
    }
    if (compute && !compute->is_in_block())
      unreduced[compute->out] |= compute->reduced() & nest.distributed;
    if (const auto* reduce = instruction.as<Reduce>()) unreduced[reduce->buffer] &= ~reduce->vars;
  }
  for (size_t buffer = 0; buffer < unreduced.size(); ++buffer) {
    require(unreduced[buffer] == 0, "the tiles' parts of '{}' are never combined",
            program.buffers[buffer].name);
  }
}

/// The work items that store an output add up to its size.
void verify_coverage(const Plan& plan, const Stage& source, const StagePlan& stage) {
  for (const StageOutput& output : source.outputs) {
    const auto stores_it = [&](const Instruction& at) {
      return at.as<Store>() && at.as<Store>()->tensor == output.tensor;
    };
    const std::string& name = plan.pipeline.tensors[output.tensor].name;
    require(std::ranges::count_if(stage.program.code, stores_it) == 1,
            "'{}' is not stored exactly once", name);
    const VarSet first_only = std::ranges::find_if(stage.program.code, stores_it)->first_part_only;
    double stored = 0;
    for (const TileWork& work : stage.mapping.tiles) {
      for (const WorkItem& item : work.items) {
        if (!starts_at_zero(item.box, first_only)) continue;
        double elements = volume(item.box, output.vars());
        for (const Loop& loop : stage.nest.loops) {
          if (!loop.block_cyclic || !has(output.vars(), loop.var)) continue;
          const int64_t range = item.box[loop.var].size();
          int64_t own = 0;
          stage.mapping.steps_of(loop).for_each_size(
              range, [&](int64_t size, int64_t count) { own += size * count; });
          elements *= static_cast<double>(own) / static_cast<double>(range);
        }
        stored += elements;
      }
    }
    const double wanted = volume(source.graph.whole_box(), output.vars());
    require(std::abs(stored - wanted) <= 1e-9 * wanted,
            "the tiles store {} elements of '{}', which has {}", stored, name, wanted);
  }
}

}  // namespace

void verify(const Plan& plan) {
  for (size_t at = 0; at < plan.stages.size(); ++at) {
    verify_program(plan.stages[at].program, plan.stages[at].nest);
    verify_coverage(plan, plan.pipeline.stages[at], plan.stages[at]);
  }
}

}  // namespace kintile
