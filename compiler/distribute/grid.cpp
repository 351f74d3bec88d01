#include "compiler/distribute/grid.h"

#include "machine/topology.h"

namespace kintile {
namespace {

using Rows2D = std::vector<std::vector<Coord>>;

/// Each group's tiles, row by row. A row of a group takes the next live tiles of its physical row.
std::vector<Rows2D> form_groups(const MachineSpec& machine, int64_t wanted_rows,
                                int64_t wanted_cols) {
  Rows2D live;
  for (int row = 0; row < machine.mesh.rows; ++row) {
    std::vector<Coord> tiles;
    for (int col = 0; col < machine.mesh.cols; ++col) {
      if (!machine.is_dead({row, col})) tiles.push_back({row, col});
    }
    if (!tiles.empty()) live.push_back(std::move(tiles));
  }
  const size_t rows = std::min<size_t>(wanted_rows, live.size());
  const size_t cols = std::min<size_t>(wanted_cols, machine.mesh.cols);
  std::vector<Rows2D> groups;
  for (size_t top = 0; top + rows <= live.size(); top += rows) {
    const std::span band = std::span(live).subspan(top, rows);
    const size_t narrowest = std::ranges::min_element(band, {}, &std::vector<Coord>::size)->size();
    for (size_t left = 0; left == 0 || left + cols <= narrowest; left += cols) {
      Rows2D& group = groups.emplace_back();
      for (const std::vector<Coord>& row : band) {
        const std::span tiles = std::span(row).subspan(left, std::min(cols, row.size() - left));
        group.emplace_back(tiles.begin(), tiles.end());
      }
    }
  }
  return groups;
}

/// Out along the even places and back along the odd ones.
int folded(int place, int count) {
  if (place >= count) return place;
  return place % 2 == 0 ? place / 2 : count - 1 - place / 2;
}

}  // namespace

bool Grid::takes_part(const GridCoords& coords, const std::vector<Axis>& axes) const {
  const auto uses = [&](Axis axis) { return std::ranges::count(axes, axis) > 0; };
  const auto fits = [&](Axis axis) {
    return coords.position(axis) < (uses(axis) ? count(axis) : 1);
  };
  return fits(Groups) && (uses(Tiles) ? fits(Tiles) : fits(Rows) && fits(Cols));
}

Grid make_grid(const Target& target, const Nest& nest) {
  if (target.traits().grid_of_blocks) return {{1, 1, 1, 1}, {{{0, 0}, {}}}};
  const MachineSpec& machine = target.spec();
  const bool equidistant = target.traits().equidistant_tiles;
  const std::vector<Rows2D> groups = form_groups(machine, nest.group_rows, nest.group_cols);
  Grid grid{{static_cast<int>(groups.size()), static_cast<int>(groups[0].size()), machine.mesh.cols,
             machine.tile_count()},
            {}};
  auto& [group_count, row_count, col_count, tile_count] = grid.counts;
  for (int group = 0; group < group_count; ++group) {
    const size_t first = grid.tiles.size();
    for (int row = 0; row < row_count; ++row) {
      const std::vector<Coord>& tiles = groups[group][row];
      col_count = std::min(col_count, static_cast<int>(tiles.size()));
      for (size_t col = 0; col < tiles.size(); ++col) {
        grid.tiles.push_back({tiles[col], {group, row, static_cast<int>(col), 0}});
      }
    }
    const std::span members = std::span(grid.tiles).subspan(first);
    // Where distance does not matter, shards come in the order of their tiles.
    if (!equidistant) std::ranges::sort(members, snake_order, &GridCoords::tile);
    for (size_t rank = 0; rank < members.size(); ++rank)
      members[rank].positions.back() = static_cast<int>(rank);
    tile_count = std::min(tile_count, static_cast<int>(members.size()));
  }
  for (const Axis axis : {Rows, Cols, Tiles}) {
    const auto rotates = [&](const Loop& loop) {
      return std::ranges::count(loop.rotation, axis) > 0;
    };
    if (equidistant || std::ranges::none_of(nest.loops, rotates)) continue;
    for (GridCoords& coords : grid.tiles)
      coords.positions[static_cast<size_t>(axis)] = folded(coords.position(axis), grid.count(axis));
  }
  return grid;
}

}  // namespace kintile
