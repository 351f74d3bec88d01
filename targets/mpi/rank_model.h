#pragma once

#include "cost/model.h"

namespace kintile::mpi {

/// A rank cuts a block into strips of about this many rows, which use each element of the other
/// operand often enough.
inline constexpr int64_t kStripRows = 64;

/// What scripts/fit-model varies, along with the rates in the machine's file. Each is the time that
/// a strip takes to read an operand from there, over its time at `sram.bytes_per_cycle`.
struct RankConstants {
  double shared_cache_slowdown = 1;
  double memory_slowdown = 4;
};

/// A rank does one thing at a time, since its own core copies each message.
Estimate model_rank(const MappedStage& stage, const TileSample::Tile& tile,
                    const RankConstants& constants = {});

}  // namespace kintile::mpi
