#include "machine/topology.h"

#include <cmath>

#include <algorithm>
#include <cstdlib>

namespace kintile {
namespace {

/// The axes of `place_in_space`, in the order in which a route takes them.
constexpr std::array kRouteOrder{1, 0, 2};

std::array<int, 3> sides_of(const MachineSpec& machine) {
  const auto [rows, cols] = router_grid(machine);
  const int depth = machine.depth.value_or(1);
  return {rows, cols / depth, depth};
}

/// A ring of two would only double its one link.
bool is_ring(const MachineSpec& machine, int side) {
  return machine.network.wraps_from != 0 &&
         side >= std::max<int64_t>(machine.network.wraps_from, 3);
}

/// The steps along each axis, which are negative to go backwards.
std::array<int, 3> steps_between(const MachineSpec& machine, Coord from, Coord to) {
  const std::array start = place_in_space(machine, from);
  std::array steps = place_in_space(machine, to);
  for (const int axis : kRouteOrder) {
    const int side = sides_of(machine)[axis];
    int& step = steps[axis] -= start[axis];
    if (is_ring(machine, side) && 2 * std::abs(step) > side) step -= step > 0 ? side : -side;
  }
  return steps;
}

}  // namespace

std::array<int, 3> place_in_space(const MachineSpec& machine, Coord router) {
  const int depth = machine.depth.value_or(1);
  const int col = router.col / depth;
  return {router.row, col, col % 2 == 0 ? router.col % depth : depth - 1 - router.col % depth};
}

std::optional<Coord> neighbour_of(const MachineSpec& machine, Coord router, int direction) {
  const std::array sides = sides_of(machine);
  const int axis = kRouteOrder.at(direction / 2);
  std::array place = place_in_space(machine, router);
  place[axis] += direction % 2 == 0 ? 1 : -1;
  if (is_ring(machine, sides[axis])) place[axis] = (place[axis] + sides[axis]) % sides[axis];
  if (place[axis] < 0 || place[axis] == sides[axis]) return {};
  const auto [row, col, layer] = place;
  return Coord{row, col * sides[2] + (col % 2 == 0 ? layer : sides[2] - 1 - layer)};
}

int direction_to(const MachineSpec& machine, Coord from, Coord to) {
  const std::array steps = steps_between(machine, from, to);
  int turn = 0;
  while (turn < 2 && steps[kRouteOrder[turn]] == 0) ++turn;
  return 2 * turn + (steps[kRouteOrder[turn]] > 0 ? 0 : 1);
}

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
  for (int tile = 0; machine.dram.local && tile < machine.tile_count(); ++tile) {
    if (!machine.is_dead(machine.coord_of(tile)))
      ports.push_back(router_of(machine, machine.coord_of(tile)));
  }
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
  if (has_rings_or_depth(machine))
    return *neighbour_of(machine, from, direction_to(machine, from, to));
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
  if (has_rings_or_depth(machine)) {
    const auto [rows, cols, layers] = steps_between(machine, from, to);
    return std::abs(rows) + std::abs(cols) + std::abs(layers);
  }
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

double slowest_link_rate(const MachineSpec& machine) {
  const NetworkSpec& network = machine.network;
  const bool spans_dies = network.die && (machine.mesh.rows > network.die->rows ||
                                          machine.mesh.cols > network.die->cols);
  return (spans_dies ? network.die_link : network.link).bytes_per_cycle;
}

bool crowds_dram_edge(const MachineSpec& machine) {
  if (machine.floor || !machine.network.tori.empty() || has_rings_or_depth(machine)) return false;
  const double link = slowest_link_rate(machine);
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
