// Whether a stage's blocks fit a tile, and if not, what would.
#pragma once

#include "compiler/memory/sram.h"

namespace kintile {

/// A tile's buffers and shards, over the memory that it has.
inline double memory_overflow(const MappedStage& stage, const Blocking& blocking) {
  return blocking.sram_bytes() / static_cast<double>(stage.traits.memory_bytes);
}

std::optional<Refusal> check_fit(const MappedStage& stage, const Blocking& blocking);

}  // namespace kintile
