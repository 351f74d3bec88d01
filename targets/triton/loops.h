// Prints one kernel: its place on the grid, and its loops.
#pragma once

#include "targets/triton/instructions.h"

namespace kintile::triton {

/// What the host calls the parts of a split variable, and the blocks in each.
struct SplitNames {
  std::string parts, each;
};

struct KernelBody {
  Writer code;
  bool checks_indices;
};

/// `loop_stages` pipelines loops that have no contraction, which Triton does only if asked.
KernelBody print_kernel(KernelScope& scope, const Workspace& workspace,
                        const std::map<int, SplitNames>& splits, std::optional<int> loop_stages);

/// Python for the programs along a kept variable of the grid.
std::string blocks_along(const KernelScope& scope, int var);

}  // namespace kintile::triton
