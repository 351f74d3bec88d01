#include "machine/topology.h"

#include <algorithm>
#include <cstdlib>

namespace kintile {

std::vector<Coord> dram_ports(const MachineSpec& machine) {
  const auto [rows, cols] = machine.mesh;
  std::vector<Coord> ports;
  for (const Edge edge : machine.dram.edges) {
    const bool upright = edge == Edge::West || edge == Edge::East;
    for (int64_t step = 0; step < (upright ? rows : cols); step += machine.dram.tiles_per_port) {
      const auto along = static_cast<int>(step);
      ports.push_back(upright ? Coord{along, edge == Edge::West ? 0 : cols - 1}
                              : Coord{edge == Edge::North ? 0 : rows - 1, along});
    }
  }
  return ports;
}

Coord next_hop(Coord from, Coord to) {
  if (from.col != to.col) return {from.row, from.col + (to.col > from.col ? 1 : -1)};
  return {from.row + (to.row > from.row ? 1 : -1), from.col};
}

int hop_count(Coord from, Coord to) {
  return std::abs(from.row - to.row) + std::abs(from.col - to.col);
}

const LinkSpec& link_between(const MachineSpec& machine, Coord from, Coord to) {
  const NetworkSpec& network = machine.network;
  if (!network.die) return network.link;
  const auto [rows, cols] = *network.die;
  const bool same_die = from.row / rows == to.row / rows && from.col / cols == to.col / cols;
  return same_die ? network.link : network.die_link;
}

bool snake_order(Coord a, Coord b) {
  if (a.row != b.row) return a.row < b.row;
  return a.row % 2 == 0 ? a.col < b.col : a.col > b.col;
}

}  // namespace kintile
