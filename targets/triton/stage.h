// Prints a stage's kernels, and the host code that launches them.
#pragma once

#include "targets/triton/scope.h"

namespace kintile::triton {

/// Where a stage's host code goes: what comes before the slabs, what runs for each, and the rest.
struct HostCode {
  Writer &before, &each, &after;
};

/// Adds the kernels to `functions`, with `suffix` after their names, and the launches to `host`.
void print_stage(const Plan& plan, size_t stage, const std::string& suffix, ModuleNames& module,
                 std::string& functions, const HostCode& host, const Slab* slab = nullptr);

}  // namespace kintile::triton
