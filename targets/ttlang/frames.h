// Chooses which way round each block lies.
#pragma once

#include "targets/ttlang/dataflow.h"

namespace kintile::ttlang {

class Frames {
 public:
  /// Works back from the stores, so that a block is made as its reader wants it. The host can lay
  /// out an input either way, and what stays on the device between stages keeps its own order.
  Frames(const MappedStage& stage, VarSet tile_vars);

  Frame of_buffer(int buffer) const { return *frames_[buffer]; }
  /// The order in which the tensor has the window's variables.
  Frame of_window(const Window& window) const;
  /// Of a Compute's terms, if its result has the frame `out`.
  Frame of_terms(const Compute& compute, Frame out) const;
  /// The left side of a product of two matrices and the right, each with its frame. Empty for any
  /// other Compute.
  std::vector<std::pair<NodeId, Frame>> sides_of(const Compute& compute, Frame out) const;

 private:
  Frame in_order(VarSet vars) const;
  void pass_back(const Compute& compute);

  const Program& program_;
  VarSet tile_vars_;
  std::vector<std::optional<Frame>> frames_;
};

}  // namespace kintile::ttlang
