// Which tile does which part of a stage.
#pragma once

#include "compiler/distribute/grid.h"
#include "compiler/distribute/steps.h"

namespace kintile {

/// Variables cut into parts along an axis. A spread makes one for its kept variables, and one for
/// each reduced variable.
struct Split {
  std::vector<int> vars;
  VarSet set = 0;
  Axis axis = Groups;
  int directive = kNone;
  bool cyclic = false;
  int parts = 1;
  /// Cyclic blocks are dealt back and forth, which evens out work that grows along them.
  bool zigzags = false;
  int stride = 1;  ///< A tile's part is `position / stride % parts`.

  int part_of(const GridCoords& coords) const { return coords.position(axis) / stride % parts; }
};

/// The block size of each variable of a cyclic split.
std::vector<int64_t> cyclic_blocks(const Nest& nest, const Split& split);

/// A box of the stage's variables that one tile works through.
struct WorkItem {
  /// Tiles whose work items have one id run them at the same time.
  int64_t id;
  Box box;
};

struct TileWork {
  GridCoords coords;
  std::vector<WorkItem> items;  ///< Never empty: an idle tile has no TileWork.
};

struct Mapping {
  Grid grid;
  std::vector<Split> splits;
  std::vector<TileWork> tiles;
  /// Over all tiles: each variable's longest range in a work item, and the most items.
  std::vector<int64_t> spans;
  int64_t most_items = 0;
  /// Empty unless the Target exports blocks of fixed shapes. Then it has each variable's one block
  /// size, and every cut between tiles or shards falls on a multiple of that.
  std::vector<int64_t> fixed_blocks{};

  /// The shards that a loop's range is cut into: one unless it rotates.
  int64_t shard_count(const Loop& loop) const;
  /// The one of those that a tile starts with.
  int64_t first_shard(const Loop& loop, const GridCoords& coords) const;
  /// For the tile that starts at the first shard.
  Steps<int64_t> steps_of(const Loop& loop) const;
};

/// `fully_masked` is where the stage's work vanishes, or kNone; runs are balanced for it.
OrRefusal<Mapping> map_stage(const Stage& stage, const Nest& nest, const Target& target,
                             const Dag& graph, NodeId fully_masked);

/// What `map_stage` reads of a Nest and a lowered Dag.
struct MappingKey {
  MappingKey(const Nest& nest, const Dag& graph, bool has_mask, bool may_fix_blocks);

  std::pair<int64_t, int64_t> group;
  std::vector<std::tuple<std::vector<int>, Axis, bool>> spreads;
  std::vector<std::pair<int, std::vector<Axis>>> rotations;
  bool is_masked;
  bool may_be_fixed;
  /// Of the loops whose sizes matter: all if blocks may be fixed, and else the cyclic ones.
  std::vector<std::pair<int, int64_t>> sizes;
  Shape var_sizes;  ///< Lowering may add variables.

  auto operator<=>(const MappingKey&) const = default;
};

/// The groups of tiles that reduce over `vars`, as indices into Mapping::tiles. In each, the tile
/// with the first parts comes first, and each tile is near the next.
std::vector<std::vector<int>> reduction_groups(const Mapping& mapping, VarSet vars);

}  // namespace kintile
