// For the model: which tiles hold a block, in their shards or in their own DRAM.
#pragma once

#include "targets/mesh/mesh_model.h"

namespace kintile::mesh {

double parts_with_work(const MappedStage& stage, const Split& split);

/// From one tile to a sample of the others.
double mean_hops(const MachineSpec& machine);

/// Where DRAM belongs to tiles, only one of a block's readers has it at hand. `sharing` of them
/// share each transfer.
double remote_share(const MappedStage& stage, const Window& window, double sharing);

/// A block of a placed tensor moves as one transfer for each shard that it meets.
double pieces_of(const MappedStage& stage, const Blocking& blocking, const Window& window,
                 int scope);

/// Tiles that want the same block at the same moment all turn to the few that hold it.
double homes_at_once(const MappedStage& stage, const Window& window, const Placement& placement,
                     double pieces);

}  // namespace kintile::mesh
