// Where things are on the mesh, and how packets get between them.
#pragma once

#include "machine/spec.h"

namespace kintile {

Mesh router_grid(const MachineSpec& machine);
Coord router_of(const MachineSpec& machine, Coord tile);
/// The router that each DRAM port feeds.
std::vector<Coord> dram_ports(const MachineSpec& machine);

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

/// True if the links along an edge with DRAM ports would limit the traffic that routes put on them:
/// what is written to the west or east, and what is read from the north or south.
bool crowds_dram_edge(const MachineSpec& machine);

/// Orders tiles row by row, every other row backwards, so that each is near the next.
bool snake_order(Coord a, Coord b);

}  // namespace kintile
