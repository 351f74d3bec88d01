#pragma once

#include "dsl/serialize.h"
#include "targets/cpu/calls.h"

namespace kintile::cpu {

/// The Plan and its Programs, in the format that docs/back-ends.md gives. `name_of` gives each
/// block kernel its symbol.
Json to_json(const Plan& plan, const std::function<std::string(const KernelSpec&)>& name_of);

}  // namespace kintile::cpu
