// What the passes of this back end do to a stage, in words for `lower`.
#pragma once

#include "targets/mpi/hoisting.h"
#include "targets/mpi/strips.h"

namespace kintile::mpi {

/// For the first rank with work, on one thread. It looks at that rank's first tasks only, so that a
/// Plan of any size is quick to print.
std::string rank_notes(const Plan& plan, const StagePlan& stage);

/// A line for each load that moves, and for each different loop over strips.
std::string describe_passes(const StagePlan& stage, const TileTrace& tile, const TaskOrder& order,
                            const Strips& strips);

}  // namespace kintile::mpi
