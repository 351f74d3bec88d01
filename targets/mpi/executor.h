#pragma once

#include "targets/cpu/views.h"
#include "targets/mesh/backend.h"
#include "targets/mpi/job.h"
#include "targets/mpi/rank_program.h"

namespace kintile::mpi {

/// Runs this rank's program for each stage. `tensors` are the pipeline's, by their own axes.
///
/// If a step fails, the rank goes on passing messages, so that no other is left waiting. It then
/// returns the failure.
std::exception_ptr run_on_rank(Job& job, const mesh::EmulatedExecutable& executable,
                               const std::vector<RankProgram>& programs,
                               const std::vector<cpu::View>& tensors,
                               std::span<const double> params, int64_t arena);

}  // namespace kintile::mpi
