// Plans a fused graph for a mesh: which tensors stay in SRAM, and how each is sharded. A kernel
// that needs a tensor cut another way loads it from the other tiles' shards, so resharding is part
// of that kernel's time.
#pragma once

#include "graph/mesh/jobs.h"
#include "graph/passes/passes.h"

namespace kintile::graph {

struct MeshPlan {
  // By buffer.
  std::vector<Sharding> shardings;
  std::vector<Lifetime> kept;  ///< The steps during which it takes up its memory.
  std::vector<bool> is_read_ahead;

  // By step. One that is no algorithm has no job.
  std::vector<std::shared_ptr<Job>> jobs;
  std::vector<int64_t> kept_bytes;  ///< On each tile.
};

MeshPlan plan_on_mesh(const SizedGraph& graph, const Machine& machine);

}  // namespace kintile::graph
