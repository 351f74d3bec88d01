#pragma once

#include "cost/model.h"

namespace kintile::cpu {

/// A core does one thing at a time, and pays for what misses its caches.
Estimate model_host(const MappedStage& stage, const Blocking& blocking,
                    const TileSample::Tile& tile);

}  // namespace kintile::cpu
