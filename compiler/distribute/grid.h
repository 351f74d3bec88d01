// Arranges the live tiles of a mesh in groups, and gives each its grid coordinates.
#pragma once

#include <array>

#include "compiler/ir/nest.h"
#include "compiler/target.h"

namespace kintile {

struct GridCoords {
  Coord tile;
  std::array<int, 4> positions;  ///< By Axis.

  int position(Axis axis) const { return positions[static_cast<size_t>(axis)]; }
};

struct Grid {
  std::array<int, 4> counts{};  ///< By Axis. Every group has at least this many.
  std::vector<GridCoords> tiles;

  int count(Axis axis) const { return counts[static_cast<size_t>(axis)]; }
  /// True if the tile has a place on each of `axes`, and is the first on the others.
  bool takes_part(const GridCoords& coords, const std::vector<Axis>& axes) const;
};

/// An axis that the nest rotates over is folded, so that its ring closes without a long hop.
Grid make_grid(const Target& target, const Nest& nest);

}  // namespace kintile
