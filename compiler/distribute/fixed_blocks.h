// Block sizes for a Target whose buffers each have one shape, and cannot be filled in part.
#pragma once

#include "compiler/distribute/mapping.h"

namespace kintile {

/// One size for each variable, of which those in `grained` are multiples of `grain` and the others
/// are 1. It is the loop's size, or less if a tile's part is smaller. The refusal names the call
/// that rules this out. `mapping` needs only its grid and its splits.
OrRefusal<std::vector<int64_t>> fix_blocks(const Dag& graph, const Nest& nest,
                                           const Mapping& mapping, VarSet grained, int64_t grain);

/// With fixed blocks: true if each work item is one block of all the split's variables. Otherwise
/// it is a run of blocks of the only one that has several.
bool deals_single_blocks(const Dag& graph, const Split& split, VarSet reduced);

}  // namespace kintile
