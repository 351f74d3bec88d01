#include "targets/cpu/shared_memory.h"

#include <algorithm>
#include <cmath>

namespace kintile::cpu {

double bytes_past_l3(const Traffic& traffic, const HostMemory& memory) {
  constexpr double kUsableShare = 0.5;
  const double caches = std::ceil(traffic.tiles / memory.cpus_per_l3);
  const double copies = std::min(traffic.alike, caches);
  const double moved = traffic.tile_bytes * std::max(traffic.tiles / traffic.alike, 1.0);
  const bool stays =
      traffic.tensor_bytes * copies / caches <= kUsableShare * static_cast<double>(memory.l3_bytes);
  return copies * (stays ? std::min(moved, traffic.tensor_bytes) : moved);
}

double memory_cycles(double bytes, const HostMemory& memory) {
  // Assumed, not fitted: eight channels of DDR4, at a clock of 3 GHz.
  constexpr double kNodeBytesPerCycle = 48;
  // Pages lie on any node, and a byte from another one takes a link of half that speed too.
  const double remote = 1 - 1.0 / memory.nodes;
  return bytes / (kNodeBytesPerCycle * memory.nodes) * (1 + remote);
}

}  // namespace kintile::cpu
