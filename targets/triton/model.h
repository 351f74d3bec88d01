// How long a stage's kernels take, and so how each is best launched.
#pragma once

#include "targets/triton/footprint.h"

namespace kintile::triton {

/// As Kernels::list.
std::vector<Launch> plan_launches(const MappedStage& stage, const Kernels& kernels);

/// Reductions are split until a kernel has this many programs.
int64_t programs_to_fill(const MachineSpec& machine, const Launch& launch);

}  // namespace kintile::triton
