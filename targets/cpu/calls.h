// Turns instructions into calls of block kernels.
#pragma once

#include "compiler/memory/plan.h"
#include "targets/cpu/codegen/kernel_spec.h"

namespace kintile::cpu {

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

/// The tensor behind an operand, whose next block a contraction prefetches while it works.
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

struct InstructionCalls {
  std::optional<KernelCall> plain;
  std::optional<KernelCall> unmasked;
};

/// By instruction. Loads and stores have a call only where tiles share memory, and copy.
std::vector<InstructionCalls> choose_calls(const LaidOutStage& stage);

/// By variable.
Address buffer_address(const LaidOutStage& stage, int buffer);

}  // namespace kintile::cpu
