// The part of the host's model that counts what all cores together ask of memory.
#pragma once

#include "machine/host_memory.h"

namespace kintile::cpu {

/// How one tensor is read or written by a stage's tiles.
struct Traffic {
  double tensor_bytes;
  double tile_bytes;  ///< That one tile moves, repeats included.
  double tiles;
  double alike;  ///< How many tiles move the same elements.
};

/// The bytes that get past the L3 caches. Tiles under one of those share what they all read, and
/// pay once for a part that it can hold.
double bytes_past_l3(const Traffic& traffic, const HostMemory& memory);

/// The least time in which memory serves those bytes, however many cores wait for them.
double memory_cycles(double bytes, const HostMemory& memory);

}  // namespace kintile::cpu
