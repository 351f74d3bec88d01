// Turns instructions into calls of block kernels.
#pragma once

#include "compiler/memory/sram.h"
#include "targets/cpu/codegen/kernel_spec.h"

namespace kintile {

/// Where an operand's element is: `origins[origin] + offset + sum(step * index)`, in bytes. The
/// origins are those of the buffers, then of the tensors.
struct Address {
  struct Step {
    int dim;
    int64_t bytes;
  };

  int origin = kNone;
  int64_t offset = 0;
  std::vector<Step> steps;
};

/// The tensor behind an operand, whose next block a contraction asks for while it works.
struct NextBlock {
  int scope;        ///< Of the operand's buffer.
  Address address;  ///< By variable.
  int run_var;      ///< Along which it is contiguous.
  int64_t element_bytes;
  int other_var = kNone;
  int64_t other_bytes = 0;
  bool in_place = false;
  bool reads_runs_in_turn = false;  ///< Otherwise the kernel goes along all of them at once.
};

/// A kernel and all of its arguments that no block changes. Its dims are the stage's variables, or
/// for a copy the buffer's axes.
struct KernelCall {
  KernelSpec spec;
  std::array<int, 3> dims{kNone, kNone, kNone};  ///< By KernelAxis.
  std::vector<int> outer_kept;                   ///< Looped over around the kernel.
  std::vector<int> outer_reduced;
  std::vector<Address> addresses;                   ///< By operand.
  std::vector<std::pair<size_t, NodeId>> uniforms;  ///< The word that each one fills.
  std::vector<int64_t> words;                       ///< With the strides filled in.
  std::optional<NextBlock> next_block;
};

/// A stage with its memory laid out.
struct LaidOutStage : MappedStage {
  const std::vector<BufferMemory>& memory;

  /// Of the tensor, or of its shards if it is placed.
  const Shape& strides_of(int tensor) const;
  /// By variable.
  Address address_of(int buffer) const;
  /// By variable, in its tensor.
  Address address_of(const Window& window) const;
};

KernelCall compute_call(const LaidOutStage& stage, int position, bool unmasked);

/// For a Load or a Store whose buffer does not lie in its tensor.
KernelCall copy_call(const LaidOutStage& stage, int position);

}  // namespace kintile
