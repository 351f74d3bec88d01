#pragma once

#include "compiler/ir/program.h"

namespace kintile {

/// Runs the passes that turn a stage and its nest into a Program. It does not read block sizes.
/// Without `compensated`, long sums take no room for a carry.
Program lower_stage(const Pipeline& pipeline, const Stage& stage, const Nest& nest,
                    const MachineSpec& machine, DType float_type, bool compensated = true);

}  // namespace kintile
