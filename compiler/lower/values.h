// Emits the instructions that put one value's block into a buffer.
#pragma once

#include "compiler/lower/formulas.h"

namespace kintile {

class ValueEmitter {
 public:
  /// `emit_cut(reduction, scope)` computes a cut reduction, which needs loops of its own.
  ValueEmitter(Dag& graph, const EmitInput& input, LoopTree& tree, const Formulas& formulas,
               std::function<void(NodeId, int)> emit_cut);

  /// Where the running statistics of the open fused loop change. What reads them stays inside.
  int statistics_scope = 0;

  void store(const StageOutput& output, NodeId value, int scope);

  /// Reduces one block into `accumulator`, or into a new buffer for kNone, and returns the buffer.
  /// With `own_loads`, a contraction shares no operand's load, so it can have its own layout.
  int accumulate(NodeId reduction, int accumulator, Compute::Start start, int scope,
                 bool own_loads = false);

  /// Corrects an online sum's accumulator for the move of its running statistics.
  void rescale(NodeId reduction, int accumulator, int scope);

  /// Copies a running statistic, and lets others read it before and after the update that follows.
  void expose_statistic(NodeId statistic, int accumulator, int scope);

  /// Sets an accumulator to its reduction's identity.
  void clear(NodeId reduction, int accumulator, int scope);

  /// Works out `count` for this block, and skips the rest of the scope if it is zero.
  void skip_unless(NodeId count, SkipUnless skip, int scope);

  Label label_of(NodeId id) const;

 private:
  /// The buffer that holds a node for the current block, computed now if need be.
  int materialise(NodeId id, int scope);
  int load(NodeId id, int scope, int home, bool is_shared);
  int gather(NodeId id, int home);
  int map(NodeId id, int home);
  int scan(NodeId id, int home);
  Compute compute_of(NodeId reduction, Compute::Accumulation accumulation) const;
  void bind_operands(Compute& compute, NodeId formula, int scope, NodeId inlined = kNone);
  int buffer_for(NodeId id, int scope);
  void append(int scope, Compute compute);

  Dag& graph_;
  const EmitInput& input_;
  LoopTree& tree_;
  const Formulas& formulas_;
  std::function<void(NodeId, int)> emit_cut_;
};

}  // namespace kintile
