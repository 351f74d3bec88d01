#pragma once

#include "cost/model.h"

namespace kintile::mesh {

/// Engines, ports and DRAM work at once, so the slowest sets the pace; start and end are added.
Estimate model_mesh(const MappedStage& stage, const Blocking& blocking,
                    const TileSample::Tile& tile);

}  // namespace kintile::mesh
