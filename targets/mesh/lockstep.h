// Under a mask, tiles that share loads or combine results each see other blocks, and wait for each
// other. No formula gives that time, so the model steps one group through its blocks' times.
#pragma once

#include "cost/band.h"

namespace kintile::mesh {

/// Of the transfers in and around the masked loop, in cycles.
struct TransferTimes {
  double each_combine;
  double load;       ///< From a free slot to the block's arrival from DRAM.
  double each_stop;  ///< More for each further tile that shares it.
  double shift;
  int slots;
  bool is_shared;
};

struct Lockstep {
  double cycles = 0;
  /// The blocks that the group runs, and that it reads from DRAM.
  double group_blocks = 0, fetched_blocks = 0;
  double all_blocks = 0;  ///< Of all groups.
};

/// `scope` is the masked loop's, and `own` the sampled tile's place in Mapping::tiles.
Lockstep run_in_step(const MappedStage& stage, const Blocking& blocking, int scope,
                     const BandBlocks& band, size_t own, const TransferTimes& times);

}  // namespace kintile::mesh
