#pragma once

#include "compiler/ir/stage.h"

namespace kintile {

/// Fuses every Func into its readers, except those in `stored` and those that cannot be fused.
Pipeline fuse(const Problem& problem, const std::set<std::string>& stored);

/// With a stage for every Func.
Pipeline fuse_nothing(const Problem& problem);

}  // namespace kintile
