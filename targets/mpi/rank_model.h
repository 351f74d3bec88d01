#pragma once

#include "cost/model.h"

namespace kintile::mpi {

/// A rank cuts a block into strips of about this many rows, which use each element of the other
/// operand often enough.
inline constexpr int64_t kStripRows = 64;

/// A rank does one thing at a time, since its own core copies each message.
Estimate model_rank(const MappedStage& stage, const TileSample::Tile& tile);

}  // namespace kintile::mpi
