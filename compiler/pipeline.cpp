#include "compiler/pipeline.h"

#include <unistd.h>

#include "compiler/fuse/fuse.h"
#include "compiler/lower/lower.h"

namespace kintile {
namespace {

/// A cache spills rather than overflows, so on the host the limit is the computer's memory.
void check_host_memory(const MappedStage& stage, double bytes) {
  const double installed =
      static_cast<double>(sysconf(_SC_PHYS_PAGES)) * static_cast<double>(sysconf(_SC_PAGESIZE));
  if (bytes <= installed) return;
  MachineSpec whole_memory = stage.machine;
  whole_memory.sram_bytes = static_cast<int64_t>(installed);
  refuse_overflow({stage.pipeline, stage.placements, whole_memory, stage.nest, stage.program,
                   stage.mapping, stage.layout});
}

void check_extents(const MappedStage& stage, const Blocking& blocking) {
  for (const Instruction& instruction : stage.program.code) {
    const auto* compute = instruction.as<Compute>();
    const Extents extents = blocking.extents_in(instruction.scope);
    for (const int var : Members{compute ? compute->kept | compute->reduced : 0}) {
      if (extents[var] <= kMaxBlockExtent) continue;
      fail<FitError>("a block has {} elements along '{}', and the limit is {}; tile that dim",
                     extents[var], stage.program.graph.vars[var].dim, kMaxBlockExtent);
    }
  }
}

/// Tiles that have one place on an axis may differ on another, as `Tiles` snakes through a group.
void check_rotations(const StagePlan& stage) {
  const Program& program = stage.program;
  for (const Instruction& instruction : program.code) {
    const auto* reduce = instruction.as<Reduce>();
    for (int scope = instruction.scope; reduce && scope != 0;
         scope = program.scopes[scope].parent) {
      const Loop& loop = stage.nest.loops[program.scopes[scope].loop];
      if (loop.rotation.empty()) continue;
      const auto first_shard = [&](int tile) {
        int64_t offset = 0;
        for (const Axis axis : loop.rotation)
          offset += stage.mapping.tiles[tile].coords.position(axis);
        return offset % stage.mapping.shard_count(loop);
      };
      for (const std::vector<int>& group : reduction_groups(stage.mapping, reduce->vars)) {
        if (std::ranges::count(group, first_shard(group[0]), first_shard) == std::ssize(group))
          continue;
        reject(stage.nest.directives[loop.rotated_by],
               "tiles that combine '{}' would be at different blocks; rotate over the same axes "
               "that the dims are distributed over, or not at all",
               program.buffers[reduce->buffer].name);
      }
    }
  }
}

void lay_out_memory(const Plan& plan, StagePlan& stage) {
  const MappedStage view = plan.view(stage);
  const Blocking blocking(view);
  const double needed = blocking.sram_bytes();
  if (view.machine.is_host) {
    check_host_memory(view, needed);
  } else if (needed > static_cast<double>(view.machine.sram_bytes)) {
    refuse_overflow(view);
  }
  check_extents(view, blocking);
  stage.sram_bytes = plan.placements.bytes();
  for (int buffer = 0; buffer < std::ssize(stage.program.buffers); ++buffer) {
    BufferMemory& memory = stage.memory.emplace_back(memory_of(view, blocking, buffer));
    const int replaced = stage.layout.buffers[buffer].replaces;
    memory.offset = replaced == kNone ? stage.sram_bytes : stage.memory[replaced].offset;
    stage.sram_bytes = std::max(stage.sram_bytes, memory.slot_offset(memory.num_stages));
  }
}

void fit_stage(const Plan& plan, const Stage& source, StagePlan& stage, const Cpu& cpu,
               bool compensated) {
  const MachineSpec& spec = plan.machine.spec();
  stage.program =
      lower_stage(plan.pipeline, source, stage.nest, spec, plan.problem.float_type, compensated);
  stage.mapping = map_stage(source, stage.nest, spec, stage.program.graph, mask_of(stage.program));
  check_rotations(stage);
  stage.layout = choose_layout(
      stage.program, plan.pipeline, stage.nest, spec, cpu,
      [&](const Window& window) { return is_resident(window, stage.mapping, plan.placements); });
  lay_out_memory(plan, stage);
}

void choose_kernels(const Plan& plan, StagePlan& stage) {
  const LaidOutStage view = plan.view(stage);
  for (int at = 0; at < std::ssize(stage.program.code); ++at) {
    const Instruction& instruction = stage.program.code[at];
    InstructionCalls& calls = stage.calls.emplace_back();
    if (const auto* compute = instruction.as<Compute>()) {
      if (compute->scatter != kNone) continue;
      calls.plain = compute_call(view, at, false);
      if (compute->unmasked) calls.unmasked = compute_call(view, at, true);
    } else if (view.machine.is_host && (instruction.as<Load>() || instruction.as<Store>()) &&
               stage.layout.buffers[window_of(instruction)->buffer].in_place != at) {
      calls.plain = copy_call(view, at);
    }
  }
}

}  // namespace

NodeId mask_of(const Program& program) {
  for (const Instruction& instruction : program.code) {
    const auto* begin = instruction.as<LoopBegin>();
    if (begin && begin->fully_masked != kNone) return begin->fully_masked;
  }
  return kNone;
}

void region_of(const Buffer& buffer, BoxView box, Box& region) {
  region.resize(buffer.axes.size());
  std::ranges::transform(buffer.axes, region.begin(),
                         [&](const BufferAxis& axis) { return axis.form.over(box); });
}

int64_t origin_of(const BufferMemory& memory, DType type, int slot, BoxView region) {
  int64_t elements = 0;
  for (size_t axis = 0; axis < region.size(); ++axis)
    elements += region[axis].begin * memory.strides[axis];
  return memory.slot_offset(slot) - elements * element_bytes(type);
}

bool clip_region(const Buffer& buffer, const Shape& shape, Box& region) {
  for (size_t axis = 0; axis < region.size(); ++axis) {
    const int tensor_axis = buffer.axes[axis].tensor_axis;
    if (tensor_axis != kNone) region[axis] = region[axis].clipped_to({0, shape[tensor_axis]});
  }
  return std::ranges::none_of(region, &Range::empty);
}

Plan make_plan(const Problem& problem, const Machine& machine, const Schedule& schedule,
               const Cpu& cpu) {
  const MachineSpec& spec = machine.spec();
  ScheduleParts parts = split_schedule(schedule);
  Plan plan{problem, machine, schedule, fuse(problem, parts.stored()), {}, {}};
  std::vector<Nest> nests;
  for (const Stage& stage : plan.pipeline.stages) {
    nests.push_back(resolve_nest(plan.pipeline, stage, parts.stages[stage.func]));
  }
  plan.placements = place_tensors(plan.pipeline, parts.placements, nests, spec);

  for (size_t at = 0; at < nests.size(); ++at) {
    StagePlan& stage = plan.stages.emplace_back();
    stage.nest = std::move(nests[at]);
    try {
      fit_stage(plan, plan.pipeline.stages[at], stage, cpu, true);
    } catch (const FitError&) {
      // Block sizes that were asked for count for more than a long sum's last digits.
      fit_stage(plan, plan.pipeline.stages[at], stage, cpu, false);
    }
    choose_kernels(plan, stage);
  }
  verify(plan);
  return plan;
}

}  // namespace kintile
