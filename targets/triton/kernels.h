// Cuts a stage into kernels, and says how each holds its variables.
//
// A program of the grid takes one block of each distributed variable that is kept, and one part of
// each that is reduced. Programs cannot wait for each other, so one kernel saves the partial
// results of a split reduction, and a later one merges them.
#pragma once

#include "compiler/memory/sram.h"

namespace kintile::triton {

/// The limit of a variable whose block grows with the call.
inline constexpr int64_t kMostGrowingLanes = 4096;

/// The accumulators of one loop over split variables.
struct Partials {
  int position;  ///< Of the loop's end.
  VarSet vars;
  std::vector<int> buffers;
  int kernel = 0;  ///< That saves them.
};

struct Kernel {
  /// By instruction.
  std::vector<bool> runs;
  /// The partial results that it reads: a position in Kernels::partials, and a buffer.
  std::vector<std::pair<int, int>> merges;
  /// The kept and the split variables that are on its grid.
  VarSet kept = 0;
  VarSet split = 0;
  /// By loop of the Nest.
  std::vector<int64_t> loop_sizes;
  /// By variable: its innermost block, and the power of two that holds it. One lane is a scalar.
  Extents blocks{};
  Extents lanes{};

  /// Those of `vars` that are axes of a block, and no scalars.
  VarSet axes(VarSet vars) const;
  double elements(VarSet vars) const;
};

/// A contraction as `tl.dot` takes it.
struct Dot {
  VarSet batch, rows, cols, depth;
  /// The buffers with the rows and with the columns.
  int left, right;
  /// Both operands are converted to it.
  DType type;
};

class Kernels {
 public:
  explicit Kernels(const MappedStage& stage);

  std::vector<Kernel> list;
  std::vector<Partials> partials;
  VarSet split;
  /// Variables with no loop.
  VarSet whole;
  /// Those of them that no schedule may cut, so that their blocks grow with the call.
  VarSet growing = 0;
  /// Kept variables of which each program has just one block.
  VarSet single = 0;
  /// The order of axes in every block: the grid's, the loops', then the others.
  std::vector<int> order;

  /// Those that have no loop and are not on the grid, and so cannot outgrow their blocks.
  VarSet held_whole() const {
    return whole & ~growing & ~(stage_.nest.distributed & ~stage_.source.reduced);
  }
  /// Whether a variable's range in a scope is one innermost block.
  bool is_block(int var, int scope) const;
  /// A buffer that spans an inner loop is in memory, since registers cannot be sliced.
  bool is_in_memory(int buffer) const;
  /// Empty if the blocks are too thin, so that the products are summed as any other terms are.
  std::optional<Dot> as_dot(const Kernel& kernel, const Compute& compute) const;
  /// What a program has of a kept variable on the grid.
  int64_t grid_block(const Kernel& kernel, int var) const;
  /// A merge holds all the parts of its blocks at once, which limits their number.
  int most_parts() const;
  /// The variables that an instruction's blocks have.
  VarSet vars_of(const Instruction& instruction) const;

 private:
  void find_partials();
  std::vector<int> assign_kernels();
  Kernel slice(int number, const std::vector<int>& kernel_of) const;
  void choose_blocks(Kernel& kernel) const;

  const MappedStage& stage_;
  std::array<int, kMaxVars> last_loop_{};
};

}  // namespace kintile::triton
