#pragma once

#include "targets/cpu/runner.h"
#include "targets/mpi/rank_program.h"

namespace kintile::mpi {

/// Runs a RankProgram's loops over strips, on its threads.
class StripRunner {
 public:
  StripRunner(const Plan& plan, size_t stage, const cpu::PlanKernels& kernels,
              std::span<const double> params, const RankProgram& program, int64_t arena);

  /// Runs a Compute step. The calling thread calls `meanwhile` between its strips.
  void run(const Step& step, const std::function<void()>& meanwhile);

 private:
  /// In scratch buffers the strip lies at `scratch_begin` instead.
  void run_strip(cpu::BlockRunner& runner, const Task& task, const StripLoop& loop, Range strip,
                 int64_t scratch_begin) const;

  const StagePlan& stage_;
  const Trace& trace_;
  const TileTrace& tile_;
  const Strips& strips_;
  int64_t arena_;
  std::vector<cpu::BlockRunner> runners_;  ///< By thread.
};

}  // namespace kintile::mpi
