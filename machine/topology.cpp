#include "machine/topology.h"

#include <cmath>

#include <algorithm>
#include <cstdlib>

namespace kintile {

Mesh router_grid(const MachineSpec& machine) {
  return machine.floor ? machine.floor->routers : machine.mesh;
}

Coord router_of(const MachineSpec& machine, Coord tile) {
  if (!machine.floor) return tile;
  return {machine.floor->tile_rows[tile.row], machine.floor->tile_cols[tile.col]};
}

std::vector<Coord> dram_ports(const MachineSpec& machine) {
  if (!machine.dram.places.empty()) return machine.dram.places;
  const auto [rows, cols] = router_grid(machine);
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

int network_count(const MachineSpec& machine) {
  return std::max(static_cast<int>(machine.network.tori.size()), 1);
}

Coord next_hop(const MachineSpec& machine, int network, Coord from, Coord to) {
  if (machine.network.tori.empty()) {
    if (from.col != to.col) return {from.row, from.col + (to.col > from.col ? 1 : -1)};
    return {from.row + (to.row > from.row ? 1 : -1), from.col};
  }
  const Torus& torus = machine.network.tori[network];
  const auto [rows, cols] = router_grid(machine);
  if (torus.column_first ? from.row != to.row : from.col == to.col)
    return {(from.row + torus.row_step + rows) % rows, from.col};
  return {from.row, (from.col + torus.col_step + cols) % cols};
}

int hop_count(const MachineSpec& machine, int network, Coord from, Coord to) {
  if (machine.network.tori.empty())
    return std::abs(from.row - to.row) + std::abs(from.col - to.col);
  const Torus& torus = machine.network.tori[network];
  const auto [rows, cols] = router_grid(machine);
  return ((to.row - from.row) * torus.row_step + rows) % rows +
         ((to.col - from.col) * torus.col_step + cols) % cols;
}

int nearest_network(const MachineSpec& machine, Coord from, Coord to) {
  int best = 0;
  for (int network = 1; network < network_count(machine); ++network) {
    if (hop_count(machine, network, from, to) < hop_count(machine, best, from, to)) best = network;
  }
  return best;
}

int tile_distance(const MachineSpec& machine, Coord from, Coord to) {
  from = router_of(machine, from);
  to = router_of(machine, to);
  return hop_count(machine, nearest_network(machine, from, to), from, to);
}

const LinkSpec& link_between(const MachineSpec& machine, Coord from, Coord to) {
  const NetworkSpec& network = machine.network;
  if (!network.die) return network.link;
  const auto [rows, cols] = *network.die;
  const bool same_die = from.row / rows == to.row / rows && from.col / cols == to.col / cols;
  return same_die ? network.link : network.die_link;
}

bool crowds_dram_edge(const MachineSpec& machine) {
  if (machine.floor || !machine.network.tori.empty()) return false;
  const NetworkSpec& network = machine.network;
  const bool spans_dies = network.die && (machine.mesh.rows > network.die->rows ||
                                          machine.mesh.cols > network.die->cols);
  const double link = (spans_dies ? network.die_link : network.link).bytes_per_cycle;
  return std::ranges::any_of(machine.dram.edges, [&](Edge edge) {
    const int length =
        edge == Edge::West || edge == Edge::East ? machine.mesh.rows : machine.mesh.cols;
    const double ports = std::ceil(length / static_cast<double>(machine.dram.tiles_per_port));
    // A quarter of an edge's traffic crosses its middle each way.
    return ports * machine.dram.port.bytes_per_cycle / 4 > link;
  });
}

bool snake_order(Coord a, Coord b) {
  if (a.row != b.row) return a.row < b.row;
  return a.row % 2 == 0 ? a.col < b.col : a.col > b.col;
}

}  // namespace kintile
