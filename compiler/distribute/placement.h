// Tensors that live sharded in SRAM.
#pragma once

#include "compiler/distribute/mapping.h"
#include "compiler/ir/program.h"

namespace kintile {

struct Placement {
  int tensor;
  Directive directive;
  std::vector<TileShard> shards;  ///< Sorted by their first element; none is empty.
  Shape strides;                  ///< The same in every shard.
  int64_t bytes;                  ///< Of the largest shard.
  int64_t offset;                 ///< In a tile's SRAM.

  /// The shard that holds the first element of a box.
  const TileShard& shard_at(BoxView box) const;
  const TileShard* shard_of(Coord tile) const;
};

struct Placements {
  std::vector<Placement> list;

  const Placement* find(int tensor) const;
  /// What every tile sets aside for shards.
  int64_t bytes() const { return list.empty() ? 0 : list.back().offset + list.back().bytes; }
};

/// Each tensor is laid on the grid of the first stage that touches it. `nests` is by stage. Where
/// tiles share their memory, nothing is placed.
Placements place_tensors(const Pipeline& pipeline, const Directives& calls,
                         std::span<const Nest> nests, const Target& target);

/// True if every tile finds all that it needs of the window in its own shard.
bool is_resident(const Window& window, const Mapping& mapping, const Placements& placements);

}  // namespace kintile
