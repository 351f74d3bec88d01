#pragma once

#include "compiler/ir/dag.h"

namespace kintile {

/// Cuts a graph into the formulas of block kernels.
struct BlockCuts {
  /// True for a node that gets a buffer. The others are evaluated inside the kernels that use them.
  std::vector<bool> buffered;
  /// The live nodes that read each node.
  std::vector<std::vector<NodeId>> users;
  /// True for a node that only one kernel reads.
  std::vector<bool> one_reader;

  bool has_buffer(NodeId id) const {
    return id < static_cast<NodeId>(buffered.size()) && buffered[id];
  }
};

/// With `inlines_sides`, a contraction that uses each element of a side only a few times works that
/// side out in its registers.
BlockCuts cut_into_blocks(const Dag& graph, std::span<const NodeId> roots, bool inlines_sides);

}  // namespace kintile
