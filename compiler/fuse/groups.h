#pragma once

#include "compiler/fuse/expansion.h"

namespace kintile {

/// Finds each sum in which data chooses a matrix for every row, as in `x[t, d] * w[e[t], d, f]`,
/// and many rows choose the same. The rows are then sorted by their choice into blocks, so that
/// each block is one contraction.
void group_routed_products(Expansion& expansion);

}  // namespace kintile
