// Scans and selections, in the one form that gradients and the compiler take.
#pragma once

#include <kintile/algorithm.h>

namespace kintile {

/// The same algorithm, in which a scan or a selection is always the whole body of a Func that has
/// no other dims, and its operands are constants or reads at plain dims.
Algorithm with_plain_sweeps(const Algorithm& algorithm);

}  // namespace kintile
