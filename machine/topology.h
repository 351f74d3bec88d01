// Where things are on the mesh, and how packets get between them.
#pragma once

#include <array>

#include "machine/spec.h"

namespace kintile {

Mesh router_grid(const MachineSpec& machine);
Coord router_of(const MachineSpec& machine, Coord tile);
/// The router that each DRAM port feeds.
std::vector<Coord> dram_ports(const MachineSpec& machine);

/// A router's row, column and depth. Every other column runs backwards through the depth, so that
/// neighbours in the grid of tiles are neighbours in space.
std::array<int, 3> place_in_space(const MachineSpec& machine, Coord router);
/// Without tori, a router has up to six links: each way along the columns, the rows and the depth.
inline constexpr int kDirections = 6;
/// Empty at the end of a side that is no ring.
std::optional<Coord> neighbour_of(const MachineSpec& machine, Coord router, int direction);
/// True if routes go by `place_in_space`, and not by the grid's rows and columns alone.
inline bool has_rings_or_depth(const MachineSpec& machine) {
  return machine.network.wraps_from != 0 || machine.depth.has_value();
}
/// The first link of the route, on such a machine. It takes the shorter way round each side.
int direction_to(const MachineSpec& machine, Coord from, Coord to);

int network_count(const MachineSpec& machine);
/// The next router on the dimension-order route. A mesh goes along the row first.
Coord next_hop(const MachineSpec& machine, int network, Coord from, Coord to);
int hop_count(const MachineSpec& machine, int network, Coord from, Coord to);
/// The first of the networks with the shortest route.
int nearest_network(const MachineSpec& machine, Coord from, Coord to);
/// Between two tiles of the mesh, on the nearest network.
int tile_distance(const MachineSpec& machine, Coord from, Coord to);

/// The link between two neighbours, which is slower where it leaves a die.
const LinkSpec& link_between(const MachineSpec& machine, Coord from, Coord to);

/// In bytes per cycle. The slowest are those between dies, if the mesh spans several.
double slowest_link_rate(const MachineSpec& machine);

/// True if the links along an edge with DRAM ports would limit the traffic that routes put on them:
/// what is written to the west or east, and what is read from the north or south.
bool crowds_dram_edge(const MachineSpec& machine);

/// Orders tiles row by row, every other row backwards, so that each is near the next.
bool snake_order(Coord a, Coord b);

}  // namespace kintile
