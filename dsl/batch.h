#pragma once

#include <kintile/algorithm.h>

namespace kintile {

/// The algorithm, repeated over new leading dims of every input and Func.
Algorithm with_leading_dims(const Algorithm& algorithm, const std::vector<Dim>& leading);

}  // namespace kintile
