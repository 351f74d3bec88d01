// How a buffer lies in the tiles' SRAM. A sharding speaks of places in the buffer, so it means the
// same elements under every view.
#pragma once

#include "compiler/distribute/grid.h"
#include "compiler/ir/stage.h"
#include "graph/data.h"

namespace kintile::graph {

/// The digit `place / unit % count` is cut evenly along an axis of the grid.
struct Cut {
  int64_t unit;
  int64_t count;
  Axis axis;

  auto operator<=>(const Cut&) const = default;
};

/// No cuts stand for DRAM.
using Sharding = std::vector<Cut>;

/// A sharding under one view.
struct ViewShards {
  std::vector<TileShard> shards;
  std::vector<std::pair<int, Axis>> axes;  ///< Those of the view that are cut.
};

/// Empty unless each tile holds a box of the view.
std::optional<ViewShards> shards_of(const View& view, const Sharding& sharding, const Grid& grid);

/// Of the fullest tile.
int64_t bytes_on_tile(const SizedBuffer& buffer, const Sharding& sharding, const Grid& grid);

/// Those under which each tile holds a box of every view, the most even first.
std::vector<Sharding> shardings_for(const SizedBuffer& buffer, const std::vector<View>& views,
                                    const Grid& grid);

/// "512 runs of 64 over Tiles"
std::string to_string(const Sharding& sharding);

}  // namespace kintile::graph
