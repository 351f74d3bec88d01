#include "targets/mpi/strips.h"

#include <omp.h>

#include <numeric>

#include "machine/cpu.h"
#include "support/parallel.h"
#include "targets/mpi/rank_model.h"

namespace kintile::mpi {

StripRunner::StripRunner(const Plan& plan, size_t stage, const cpu::PlanKernels& kernels,
                         std::span<const double> params, const Trace& trace, const TileTrace& tile,
                         int64_t arena, int threads)
    : stage_(plan.stages[stage]),
      trace_(trace),
      tile_(tile),
      arena_(arena),
      runners_(threads, cpu::BlockRunner(plan, stage, kernels, params)) {}

int64_t StripRunner::panel_width(int buffer, int var) const {
  const BufferLayout& layout = stage_.layout.buffers[buffer];
  return layout.panel_width != 0 &&
                 stage_.program.buffers[buffer].axes[layout.lane_axis].form.factor_of(var) != 0
             ? layout.panel_width
             : 0;
}

int64_t StripRunner::grain_of(const Task& task, int var) const {
  const RegisterTiling& tiling = stage_.layout.tilings[task.position];
  const bool has_register_block =
      stage_.program.code[task.position].as<Compute>()->is_contraction();
  int64_t grain = tiling.lane_var() == var ? host_cpu().lanes : 1;
  if (has_register_block)
    grain *= tiling.lane_var() == var ? tiling.vectors : tiling.m == var ? tiling.rows : 1;
  for (const Use& use : tile_.uses_of(task))
    grain = std::lcm(grain, std::max<int64_t>(panel_width(use.buffer, var), 1));
  return grain;
}

std::vector<bool> StripRunner::find_scratch(std::span<const Task> tasks) const {
  const Program& program = stage_.program;
  const auto owner = [&](int buffer) {
    return stage_.layout.buffers[buffer].replaces == kNone ? buffer
                                                           : stage_.layout.buffers[buffer].replaces;
  };
  std::vector<bool> is_scratch(program.buffers.size(), true);
  for (int at = 0; at < std::ssize(program.code); ++at) {
    const Instruction& instruction = program.code[at];
    const bool is_among = std::ranges::count(tasks, at, &Task::position) > 0;
    for (const std::vector<int>& buffers : {reads_of(instruction), writes_of(instruction)}) {
      for (const int buffer : buffers) {
        if (!instruction.as<Alloc>() &&
            (!is_among || program.buffers[buffer].scope != instruction.scope))
          is_scratch[owner(buffer)] = false;
      }
    }
  }
  for (int buffer = 0; buffer < std::ssize(is_scratch); ++buffer)
    is_scratch[buffer] = is_scratch[owner(buffer)];
  return is_scratch;
}

StripRunner::Cut StripRunner::choose_cut(std::span<const Task> tasks) const {
  constexpr int64_t kLeastExtent = 16;
  constexpr double kLeastStripCycles = 3e4;
  const Program& program = stage_.program;
  const BoxView first = trace_.box_of(tasks[0], program);
  VarSet common = ~VarSet{0};
  size_t count = 0;
  // Within one pass over the code, no slot is used for two blocks.
  for (; count < tasks.size() && (count == 0 || tasks[count].position > tasks[count - 1].position);
       ++count) {
    VarSet shared = 0;
    for (const int var :
         Members{common & program.code[tasks[count].position].as<Compute>()->kept}) {
      if (first[var].size() >= kLeastExtent &&
          trace_.box_of(tasks[count], program)[var] == first[var])
        shared |= bit(var);
    }
    if (shared == 0) break;
    common = shared;
  }
  if (count == 0) return {};
  tasks = tasks.first(count);

  // Lanes are cut only if nothing else is long enough.
  const auto merit = [&](int var) {
    const auto along_lanes = [&](const Task& task) {
      return stage_.layout.tilings[task.position].lane_var() == var;
    };
    return std::pair(
        first[var].size() >= 2 * kStripRows && std::ranges::none_of(tasks, along_lanes),
        first[var].size());
  };
  int best = kNone;
  for (const int var : Members{common})
    best = best == kNone || merit(var) > merit(best) ? var : best;
  int64_t grain = 1;
  double cycles = 0;
  for (const Task& task : tasks) {
    grain = std::lcm(grain, grain_of(task, best));
    cycles += task.cycles;
  }
  const int64_t extent = first[best].size();
  const auto worthwhile =
      static_cast<int64_t>(static_cast<double>(extent) * std::min(kLeastStripCycles / cycles, 1.0));
  return {
      count, best,
      round_up(std::max(std::min(kStripRows, ceil_div(extent, std::ssize(runners_))), worthwhile),
               grain),
      find_scratch(tasks)};
}

void StripRunner::run_strip(cpu::BlockRunner& runner, const Task& task, const Cut& cut, Range strip,
                            int64_t scratch_begin) const {
  const BoxView whole = trace_.box_of(task, stage_.program);
  Box box(whole.begin(), whole.end());
  if (cut.var != kNone) box[cut.var] = strip;
  for (const Use& use : tile_.uses_of(task)) {
    const std::vector<BufferAxis>& axes = stage_.program.buffers[use.buffer].axes;
    const BufferMemory& memory = stage_.memory[use.buffer];
    int64_t shift = 0;
    for (size_t axis = 0; cut.var != kNone && axis < axes.size(); ++axis) {
      if (cut.is_scratch[use.buffer])
        shift += axes[axis].form.factor_of(cut.var).value() * (scratch_begin - strip.begin) *
                 memory.strides[axis];
    }
    // A kernel takes its first panel to be where the lanes would be without panels.
    if (const int64_t width = panel_width(use.buffer, cut.var); width != 0)
      shift += ((cut.is_scratch[use.buffer] ? scratch_begin : strip.begin) - whole[cut.var].begin) /
               width * (memory.panel_stride - width);
    runner.buffer_origin(use.buffer) =
        arena_ + use.origin + shift * element_bytes(stage_.layout.buffers[use.buffer].type);
  }
  runner.compute(task.position, box, task.fresh, task.unmasked);
}

void StripRunner::run(std::span<const Task> tasks, const std::function<void()>& meanwhile) {
  while (!tasks.empty()) {
    const Cut cut = choose_cut(tasks);
    const Range whole =
        cut.var == kNone ? Range{0, 1} : trace_.box_of(tasks[0], stage_.program)[cut.var];
    const auto threads = static_cast<int>(runners_.size());
    ParallelLoop(threads).for_each(ceil_div(whole.size(), cut.size), [&](int64_t at) {
      const int thread = omp_get_thread_num() % threads;
      const Range strip =
          Range{whole.begin + at * cut.size, whole.begin + (at + 1) * cut.size}.clipped_to(whole);
      for (const Task& task : tasks.first(cut.tasks))
        run_strip(runners_[thread], task, cut, strip,
                  whole.begin + std::min<int64_t>(thread, at) * cut.size);
      if (thread == 0) meanwhile();
    });
    tasks = tasks.subspan(cut.tasks);
  }
}

}  // namespace kintile::mpi
