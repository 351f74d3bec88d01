// Who shares a load, as far as the structure tells. The Trace finds the exact peers of each block.
#pragma once

#include "compiler/memory/sram.h"

namespace kintile {

/// How many tiles of a group need each block of the buffer.
int64_t sharing_count(const MappedStage& stage, int buffer);

/// The axes along which those tiles lie.
std::vector<Axis> sharing_axes(const MappedStage& stage, int buffer);

/// True if the buffer is loaded in a rotated loop, with a slot to receive in while it sends.
bool may_shift(const MappedStage& stage, int buffer, int num_stages);

}  // namespace kintile
