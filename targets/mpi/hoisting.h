// Moves each load ahead of the computes of its own iteration. Those then follow each other
// without a break, so that they can share a loop over strips.
#pragma once

#include "compiler/trace/trace.h"

namespace kintile::mpi {

/// Indices into a tile's tasks, in the order in which they are to run.
using TaskOrder = std::vector<int>;

TaskOrder hoist_loads(const Program& program, const TileTrace& tile);

std::vector<Task> reordered(const std::vector<Task>& tasks, const TaskOrder& order);

}  // namespace kintile::mpi
