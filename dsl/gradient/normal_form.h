#pragma once

#include <kintile/algorithm.h>

namespace kintile {

/// The same algorithm, in which a reduction is always the whole body of a Func, a max or a min
/// reduces a plain read, and a sum holds no factor that it could leave outside. The last is what
/// lets a gradient use a sum's result rather than its terms. Scans and selections are as in
/// dsl/sweeps.h.
Algorithm in_normal_form(const Algorithm& algorithm);

}  // namespace kintile
