// Counts the blocks that a mask leaves, where it is a band: each row sees one run of columns.
#pragma once

#include "compiler/analysis/mask_bounds.h"
#include "compiler/memory/sram.h"

namespace kintile {

/// By each of the mask's two variables: what a block of the other sees of it. Symbols 2v and
/// 2v + 1 are where variable v begins and ends. Empty if the mask is no band.
using Band = std::map<int, RangeExpr>;

Band band_of(const Graph& graph, NodeId fully_masked);

struct MaskedSteps {
  double visible;   ///< The share of the work item's work that is in blocks that run.
  double unmasked;  ///< The share of that which needs no test.
  /// Tiles that share loads or combine results wait for each other, though each sees other blocks.
  /// This is the time of all, over the work item's own.
  double stretch;
};

/// For the loop over `col`, one of the band's variables. `cell` has the size of a block, and
/// `peers` the work items that the tile's group runs at the same time, its own among them.
MaskedSteps count_masked_steps(const MappedStage& stage, const Band& band, int col, const Box& own,
                               std::span<const Box> peers, const Extents& cell);

}  // namespace kintile
