// Checks what the passes of this back end must guarantee. A failure is a fault of the compiler's.
#pragma once

#include "targets/mpi/hoisting.h"
#include "targets/mpi/rank_program.h"

namespace kintile::mpi {

/// The order has each task once. Only loads move, and past computes that do not use their slots.
void verify_order(const StagePlan& stage, const TileTrace& tile, const TaskOrder& order);

/// The loops hold each Compute task once, and strips give the values that whole blocks would.
void verify_strips(const StagePlan& stage, const RankProgram& program);

}  // namespace kintile::mpi
