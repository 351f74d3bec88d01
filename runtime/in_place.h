// Calls whose `out` is one of their inputs, and that write only a little of it.
#pragma once

#include "dsl/updates.h"

namespace kintile {

/// By output: the input that is the very same array as its `out`.
std::map<size_t, size_t> overwritten_inputs(const std::vector<Array>& inputs,
                                            const std::vector<Array>& out);

/// Copies the results of `updates.algorithm` to where they belong in `out`.
void write_updates(const Updates& updates, const std::vector<Array>& results,
                   const std::vector<Array>& out);

}  // namespace kintile
