// Turns instructions into calls of block kernels.
#pragma once

#include "compiler/memory/plan.h"
#include "targets/cpu/codegen/kernel_spec.h"
#include "targets/cpu/export/kintile_prefetch.h"

namespace kintile::cpu {

/// Where an operand's element is: `origins[origin] + offset + sum(step * index)`, in bytes. The
/// origins are those of the buffers, then of the tensors.
struct Address {
  struct Step {
    int dim;
    IndexExpr bytes;
  };

  /// Adds `bytes` times the index that a buffer holds, unless that is not below `size`.
  struct Lookup {
    int buffer;
    IndexExpr bytes;
    IndexExpr size;
  };

  int origin = kNone;
  IndexExpr offset = 0;
  std::vector<Step> steps;
  std::vector<Lookup> lookups{};  ///< Of a gathered box.

  IndexExpr bytes_along(int dim) const {
    const auto step = std::ranges::find(steps, dim, &Step::dim);
    return step == steps.end() ? 0 : step->bytes;
  }
};

/// The tensor behind an operand, whose next block a contraction prefetches while it works.
struct NextBlock {
  int scope;        ///< Of the operand's buffer.
  Address address;  ///< By variable.
  int run_var;      ///< Along which it is contiguous.
  int64_t element_bytes;
  int other_var = kNone;
  IndexExpr other_bytes = 0;
  int reading = KT_PACKED;
  /// If set, the kernel is called for each gathered box along it, and the next call's is the next
  /// block.
  int box_var = kNone;
};

/// A kernel and all of its arguments that no block changes. Its dims are the stage's variables, or
/// for the copy of a Load or a Store the buffer's axes.
struct KernelCall {
  KernelSpec spec;
  std::array<int, 3> dims{kNone, kNone, kNone};  ///< By KernelAxis.
  /// By KernelAxis: further dims that the axis runs through, each around the one before.
  std::array<std::vector<int>, 3> joined_dims;
  std::vector<int> outer_kept;  ///< Looped over around the kernel.
  std::vector<int> outer_reduced;
  std::vector<Address> addresses;                   ///< By operand.
  std::vector<std::pair<size_t, NodeId>> uniforms;  ///< The word that each one fills.
  std::vector<IndexExpr> words;                     ///< With the strides filled in.
  std::optional<NextBlock> next_block;
  /// Where sizes are left open, `spec` has wide integers. If this is not zero, narrow ones will do
  /// while no size is above it.
  int64_t narrow_up_to = 0;

  /// Of the kernel's axis for a dim, which may be kNone.
  template <typename AnyBox>
  auto extent_of(int dim, const AnyBox& box) const -> decltype(box[0].size()) {
    if (dim == kNone) return 1;
    auto extent = box[dim].size();
    for (const int outer : joined_dims[dim == dims[kM] ? kM : dim == dims[kN] ? kN : kK])
      extent = extent * box[outer].size();
    return extent;
  }
};

struct InstructionCalls {
  std::optional<KernelCall> plain;
  std::optional<KernelCall> unmasked;
};

/// A stage, and how each of its buffers lies in a slot.
struct ShapedStage : MappedStage {
  ShapedStage(const MappedStage& stage, std::vector<BufferShape<IndexExpr>> buffer_shapes)
      : MappedStage(stage), shapes(std::move(buffer_shapes)) {}
  explicit ShapedStage(const LaidOutStage& stage);

  std::vector<BufferShape<IndexExpr>> shapes;
};

/// By instruction. Loads, stores and gathers have a call only where tiles share memory, and copy.
std::vector<InstructionCalls> choose_calls(const ShapedStage& stage);

/// By variable.
Address buffer_address(const ShapedStage& stage, int buffer);

}  // namespace kintile::cpu
