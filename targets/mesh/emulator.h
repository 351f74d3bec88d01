// Runs a Plan on an emulated mesh: for time alone, or for time and values.
#pragma once

#include "targets/mesh/simulation.h"

namespace kintile::mesh {

/// Stages run one after another. Without values, a long one skips ahead where it is steady.
Usage emulate_plan(const Plan& plan, const Watch& watch = {});

}  // namespace kintile::mesh
