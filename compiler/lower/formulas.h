// Where each block kernel's formula ends, and which neighbouring formulas fuse into one kernel.
#pragma once

#include "compiler/analysis/data_masks.h"
#include "compiler/lower/blocks.h"
#include "compiler/lower/emit.h"
#include "compiler/lower/loop_tree.h"

namespace kintile {

class Formulas {
 public:
  /// `roots` are the values that the stage stores, and those that say which blocks it must.
  Formulas(Dag& graph, const EmitInput& input, const LoopTree& tree, std::vector<NodeId> roots);

  const std::vector<NodeId>& roots() const { return roots_; }
  bool has_buffer(NodeId id) const { return cuts_.has_buffer(id); }
  /// True for a reduction over a variable that is tiled or distributed.
  bool is_cut(NodeId id) const;

  /// Of a cut reduction that a mask on data lets skip blocks; otherwise null.
  const BlockTest* test_of(NodeId reduction) const;

  /// The nodes with buffers at which the formulas end, in the order in which to compute them.
  /// `inlined` is evaluated even if it has a buffer.
  std::vector<NodeId> leaves_of(const std::vector<NodeId>& formulas, NodeId inlined) const;

  /// The contraction whose kernel can compute this map as its epilogue, or kNone.
  NodeId fusable_contraction(NodeId map, int scope) const;

  /// What a row reduction should store beside its result: its term, the term once rounded, or
  /// kNone.
  NodeId term_to_keep(NodeId reduction, int scope) const;

  /// True if an online sum's rescale is a kernel of its own.
  bool rescales_apart(NodeId reduction) const;

 private:
  bool is_heavy(NodeId id) const;

  const Dag& graph_;
  const EmitInput& input_;
  const LoopTree& tree_;
  std::vector<NodeId> roots_;
  std::map<NodeId, BlockTest> tests_;
  BlockCuts cuts_;
};

}  // namespace kintile
