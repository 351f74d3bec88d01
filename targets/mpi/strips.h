// A rank's blocks are large, so that messages are few. It works through them in strips, which
// stay in a core's cache from one kernel to the next, and which its threads share out.
#pragma once

#include "compiler/trace/trace.h"
#include "targets/cpu/runner.h"

namespace kintile::mpi {

class StripRunner {
 public:
  StripRunner(const Plan& plan, size_t stage, const cpu::PlanKernels& kernels,
              std::span<const double> params, const Trace& trace, const TileTrace& tile,
              int64_t arena, int threads);

  /// Runs Compute tasks. The calling thread calls `meanwhile` between its strips.
  void run(std::span<const Task> tasks, const std::function<void()>& meanwhile);

 private:
  struct Cut {
    size_t tasks = 1;
    int var = kNone;
    int64_t size = 1;
    std::vector<bool> is_scratch{};
  };

  /// For as many of the first tasks as keep a common variable.
  Cut choose_cut(std::span<const Task> tasks) const;
  /// Strips must start at multiples of this, to keep panels and register blocks whole.
  int64_t grain_of(const Task& task, int var) const;
  int64_t panel_width(int buffer, int var) const;
  /// By buffer: true if only these tasks use it, so that each strip may take the memory of the
  /// last.
  std::vector<bool> find_scratch(std::span<const Task> tasks) const;
  /// In scratch buffers the strip lies at `scratch_begin` instead.
  void run_strip(cpu::BlockRunner& runner, const Task& task, const Cut& cut, Range strip,
                 int64_t scratch_begin) const;

  const StagePlan& stage_;
  const Trace& trace_;
  const TileTrace& tile_;
  int64_t arena_;
  std::vector<cpu::BlockRunner> runners_;  ///< By thread.
};

}  // namespace kintile::mpi
