// The steps of a layout for the CPU's block kernels, which every back end that runs them takes.
#pragma once

#include "targets/cpu/lanes.h"

namespace kintile::cpu {

/// A contraction that uses each element of an operand no more often than this waits for memory.
inline constexpr double kLittleReuse = 32;

/// True if the gather's boxes are read in place or copied by a kernel, not element by element.
bool moves_boxes(const Program& program, const Layout& layout, const Gather& gather);

/// What the kernels that read a load ask of it.
struct LoadNeeds {
  /// They cannot read the tensor where it lies, or would be slow to.
  bool must_copy = false;
  /// A contraction uses each element often enough to pay for packing it.
  bool is_reused = false;
};

/// A Layout under construction. It starts with each kernel's register tiling and each buffer's
/// lanes chosen, and with no buffer in place.
class LayoutBuilder {
 public:
  LayoutBuilder(const LayoutInput& input, const Cpu& cpu, const Joins& joins = {});

  Layout layout;

  const LaneOrder& lanes() const { return lanes_; }
  /// The positions of the instructions that read a buffer.
  const std::vector<int>& readers_of(int buffer) const { return readers_[buffer]; }
  /// In the tensor, for one step of a variable. Any stride suits a variable of one element.
  IndexExpr stride(const Window& window, int var) const;
  /// True if tiles reduce it among themselves.
  bool is_reduced(int buffer) const;
  /// True if no other tile computes the same elements, so that they may be computed in the tensor.
  bool is_exclusive(const Store& store) const;

  /// Chooses the contiguous axis of a load's buffer. An operand is packed into panels if its
  /// contraction uses each element `least_reuse` times.
  LoadNeeds orient(const Window& load, double least_reuse);
  /// Cuts into panels the buffers that only kernels touch, where a contraction gains by it.
  void add_panels();
  /// Lets a reduction that keeps its terms write them over an operand that it is the last to read.
  void reuse_operands();

 private:
  int closest_axis(const Window& window) const;
  int64_t common_panel_width() const;
  bool suits_panels(int buffer) const;
  bool is_computed(int buffer) const;

  const Program& program_;
  const Pipeline& pipeline_;
  const Nest& nest_;
  int vector_lanes_;
  LaneOrder lanes_;
  std::vector<std::vector<int>> readers_;
};

}  // namespace kintile::cpu
