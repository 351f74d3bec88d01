// Chooses which variable runs along the vector lanes of each block kernel.
#pragma once

#include "compiler/memory/layout.h"
#include "machine/cpu.h"

namespace kintile::cpu {

/// One order of preference for all of a stage's variables. Each kernel and each buffer takes the
/// first that it has, so a buffer is always contiguous along the lanes of the kernels that use it.
class LaneOrder {
 public:
  LaneOrder(const LayoutInput& input, const Cpu& cpu, Joins joins);

  /// kNone for the empty set.
  int first_of(VarSet vars) const;
  RegisterTiling tiling_of(const Compute& compute) const;
  /// The sizes that choices are made for. They vary little while a small problem grows.
  const std::vector<int64_t>& sizes() const { return sizes_; }

 private:
  RegisterTiling tiling_with(const Compute& compute, int lane) const;
  /// Those that the kernel would run through around `var`.
  VarSet joined_to(const Compute& compute, int var) const;
  /// Of the kernel's axis for a variable, which may be kNone.
  int64_t length_of(const Compute& compute, int var) const;
  RegisterTiling axes_with(const Compute& compute, int lane) const;
  /// The best of `vars` for an axis of a kernel, or kNone.
  int axis_among(const Compute& compute, VarSet vars) const;
  int unrolled_among(VarSet vars) const;
  double cost_with(const Compute& compute, int lane) const;
  /// The same, or less if it could keep off the reduced variable.
  double least_cost_with(const Compute& compute, int lane) const;
  bool may_turn_to(const Compute& compute, int from, int to) const;
  /// The variable along a kernel's lanes, if `lane` is the first of its own in the order. A product
  /// may take the first that it keeps instead, if that means only packing a load of its own anew.
  int lane_for(const Compute& compute, int lane) const;
  double access_cost(int buffer, int lane, bool packed) const;
  void search(std::vector<int>& order, const std::vector<const Instruction*>& open, double cost,
              double& best);

  const Program& program_;
  const Prices& prices_;
  const Pipeline& pipeline_;
  const Nest& nest_;
  Cpu cpu_;
  Joins joins_;
  std::vector<VarSet> outer_members_;  ///< By Compute::id.
  std::vector<int64_t> sizes_;
  std::vector<const Window*> windows_;  ///< By buffer; null for one that is not loaded or stored.
  std::vector<VarSet> indirect_;  ///< By buffer: of a gather of boxes, the variables that pick one.
  /// On both sides of a contraction and in its result. Blocks seldom hold several of these.
  VarSet instances_ = 0;
  std::vector<int> reader_counts_;  ///< By buffer.
  std::vector<int> order_;
};

/// Cycles for each vector multiply-add of a contraction on a CPU, given its register block and the
/// extents of `m` and of the lanes.
double cycles_per_vector(const RegisterTiling& tiling, const Cpu& cpu, int64_t m_extent,
                         int64_t n_extent);

}  // namespace kintile::cpu
