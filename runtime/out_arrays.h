// Checks of the arrays that a caller passes as `out`.
#pragma once

#include "compiler/ir/stage.h"

namespace kintile {

/// Their number, shapes and types.
void check_out(const Problem& problem, const std::vector<Array>& out);

/// Refuses arrays that cannot be written, or that overlap themselves or each other. That depends on
/// where they lie, so it is checked at every call.
bool overlaps_inputs(const std::string& name, const std::vector<Array>& inputs,
                     const std::vector<Array>& out);

}  // namespace kintile
