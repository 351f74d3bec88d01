// Emits reductions whose variables are cut: their fused loops, and their merge across tiles.
#pragma once

#include "compiler/lower/fused_loop.h"
#include "compiler/lower/values.h"

namespace kintile {

class ReductionEmitter {
 public:
  ReductionEmitter(Program& program, const EmitInput& input, LoopTree& tree,
                   const Formulas& formulas);

  /// It comes back here for each cut reduction that a value needs.
  ValueEmitter& values() { return values_; }

 private:
  struct OpenLoop {
    FusedLoop fused;
    VarSet bound;
    int home;  ///< The scope of its accumulators.
    NodeId fully_masked;
    int first_buffer;
    Compute::Start start = Compute::Start::Continue;
    bool is_backward = false;
    std::map<NodeId, int> accumulators{};
  };

  void emit(NodeId wanted, int scope);
  OpenLoop choose_members(NodeId wanted, int scope);
  std::set<NodeId> joinable() const;
  void add_accumulators(OpenLoop& open);
  const BlockTest* shared_test(const OpenLoop& open) const;
  void sweep(const OpenLoop& open);
  void reduce_across_tiles(const OpenLoop& open);
  std::string describe(const OpenLoop& open) const;

  Program& program_;
  Dag& graph_;
  const EmitInput& input_;
  const Nest& nest_;
  LoopTree& tree_;
  const Formulas& formulas_;
  ValueEmitter values_;
  std::set<NodeId> waiting_;     ///< Cut reductions that no loop has computed yet.
  std::set<NodeId> unfinished_;  ///< Those whose loop is being emitted.
};

}  // namespace kintile
