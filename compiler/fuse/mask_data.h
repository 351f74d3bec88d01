// Stores what a mask works out from integers, such as each token's document from a list of starts.
#pragma once

#include "compiler/fuse/expansion.h"

namespace kintile {

/// A block is tested before any reduction in its loop has run, so the test can only read memory.
void store_mask_data(Expansion& expansion);

}  // namespace kintile
