#include "targets/mpi/strip_runner.h"

#include <omp.h>

#include "support/parallel.h"

namespace kintile::mpi {

StripRunner::StripRunner(const Plan& plan, size_t stage, const cpu::PlanKernels& kernels,
                         std::span<const double> params, const RankProgram& program, int64_t arena)
    : stage_(plan.stages[stage]),
      trace_(program.trace),
      tile_(program.tile()),
      strips_(program.strips),
      arena_(arena),
      runners_(program.threads, cpu::BlockRunner(plan, stage, kernels, params)) {}

void StripRunner::run_strip(cpu::BlockRunner& runner, const Task& task, const StripLoop& loop,
                            Range strip, int64_t scratch_begin) const {
  const BoxView whole = trace_.box_of(task, stage_.program);
  Box box(whole.begin(), whole.end());
  if (loop.var != kNone) box[loop.var] = strip;
  for (const Use& use : tile_.uses_of(task)) {
    const std::vector<BufferAxis>& axes = stage_.program.buffers[use.buffer].axes;
    const BufferMemory& memory = stage_.memory[use.buffer];
    int64_t shift = 0;
    for (size_t axis = 0; loop.var != kNone && axis < axes.size(); ++axis) {
      if (loop.is_scratch[use.buffer])
        shift += axes[axis].form.factor_of(loop.var).value() * (scratch_begin - strip.begin) *
                 memory.strides[axis];
    }
    // A kernel takes its first panel to be where the lanes would be without panels.
    if (const int64_t width = panel_width(stage_, use.buffer, loop.var); width != 0)
      shift +=
          ((loop.is_scratch[use.buffer] ? scratch_begin : strip.begin) - whole[loop.var].begin) /
          width * (memory.panel_stride - width);
    runner.buffer_origin(use.buffer) =
        arena_ + use.origin + shift * element_bytes(stage_.layout.buffers[use.buffer].type);
  }
  runner.compute(task.position, box, task.fresh, task.unmasked);
}

void StripRunner::run(const Step& step, const std::function<void()>& meanwhile) {
  const auto threads = static_cast<int>(runners_.size());
  for (int first = step.task; first < step.task + step.count;) {
    const StripLoop& loop = strips_.loops[strips_.loop_at[first]];
    const auto tasks = std::span(tile_.tasks).subspan(first, loop.positions.size());
    const Range whole =
        loop.var == kNone ? Range{0, 1} : trace_.box_of(tasks[0], stage_.program)[loop.var];
    ParallelLoop(threads).for_each(ceil_div(whole.size(), loop.size), [&](int64_t at) {
      const int thread = omp_get_thread_num() % threads;
      const Range strip =
          Range{whole.begin + at * loop.size, whole.begin + (at + 1) * loop.size}.clipped_to(whole);
      for (const Task& task : tasks)
        run_strip(runners_[thread], task, loop, strip,
                  whole.begin + std::min<int64_t>(thread, at) * loop.size);
      if (thread == 0) meanwhile();
    });
    first += static_cast<int>(tasks.size());
  }
}

}  // namespace kintile::mpi
