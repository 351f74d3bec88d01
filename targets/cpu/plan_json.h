#pragma once

#include "compiler/pipeline.h"
#include "dsl/serialize.h"

namespace kintile {

/// The Plan and its Programs, in the format that docs/back-ends.md gives. `name_of` gives each
/// block kernel its symbol.
Json to_json(const Plan& plan, const std::function<std::string(const KernelSpec&)>& name_of);

}  // namespace kintile
