#include "compiler/analysis/combine.h"

#include <cmath>

#include "compiler/analysis/price.h"

namespace kintile {

bool combines_in_pieces(const MachineSpec& machine, const Reduce& reduce, double bytes,
                        double longest, double tiles) {
  /// A tree's leaves go on to their next block, whereas a ring holds up all its tiles.
  constexpr double kLeastGain = 1.3;
  if (reduce.incoming == kNone || reduce.rank != kNone || longest < tiles) return false;
  const NetworkSpec& network = machine.network;
  const double start = network.issue_cycles + 2 * network.port.latency_cycles +
                       network.link.latency_cycles * std::sqrt(tiles);
  const double moving =
      bytes / std::min(network.port.bytes_per_cycle, network.link.bytes_per_cycle);
  const auto step = [&](double share) {
    return start + moving * share + merge_cycles(machine, bytes / sizeof(float) * share);
  };
  const double relays = network.multicast ? 0 : (tiles - 2) * start;
  const double tree =
      std::ceil(std::log2(tiles)) * step(1) + (reduce.to_all ? start + moving + relays : 0);
  const double ring =
      (tiles - 1) * (step(1 / tiles) + moving / tiles) + (reduce.to_all ? tiles - 1 : 1) * start;
  return ring * kLeastGain < tree;
}

}  // namespace kintile
