// Where things are on the mesh, and how packets get between them.
#pragma once

#include "machine/spec.h"

namespace kintile {

/// The router that each DRAM port feeds.
std::vector<Coord> dram_ports(const MachineSpec& machine);

/// The next router on the dimension-order route: along the row first, then the column.
Coord next_hop(Coord from, Coord to);

int hop_count(Coord from, Coord to);

/// The link between two neighbours, which is slower where it leaves a die.
const LinkSpec& link_between(const MachineSpec& machine, Coord from, Coord to);

/// Orders tiles row by row, every other row backwards, so that each is near the next.
bool snake_order(Coord a, Coord b);

}  // namespace kintile
