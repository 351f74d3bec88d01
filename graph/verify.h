#pragma once

#include "graph/data.h"

namespace kintile::graph {

/// Throws ValueError unless each view lies within its buffer, each step's views suit its work, and
/// each computed buffer is written before it is read, and not after. A file may hold anything.
void verify(const SizedGraph& graph);

}  // namespace kintile::graph
