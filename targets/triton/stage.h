// Prints a stage's kernels, and the host code that launches them.
#pragma once

#include "targets/triton/scope.h"

namespace kintile::triton {

/// Adds the kernels to `functions`, with `suffix` after their names, and the launches to `host`.
void print_stage(const Plan& plan, size_t stage, const std::string& suffix, ModuleNames& module,
                 std::string& functions, Writer& host);

}  // namespace kintile::triton
