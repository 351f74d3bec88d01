// What the printers of one kernel share: its names, its arguments and the axes of its blocks.
#pragma once

#include "compiler/loops/closed_form.h"
#include "targets/triton/kernels.h"
#include "targets/triton/names.h"
#include "targets/triton/slabs.h"

namespace kintile::triton {

/// A tensor as a kernel gets it: a pointer, and a stride for each axis.
struct TensorNames {
  std::string name;
  std::vector<std::string> strides;
};

/// The names that a module's kernels and its host code have in common.
struct ModuleNames {
  explicit ModuleNames(const Plan& plan, Names taken);

  /// Python for a formula of the algorithm's sizes.
  std::string host_text(const IndexExpr& expr) const;
  TensorNames add_tensor(const std::string& name, const std::vector<std::string>& axes);

  Names names;
  std::vector<TensorNames> tensors;  ///< As Pipeline::tensors.
  std::vector<std::string> sizes;    ///< By dim.
  std::vector<std::string> params;
};

/// What the host calls a whole slab's length, and the first index and the length of this one.
struct Slab {
  SlabGroup group;
  std::string length, origin, span;
};

/// The variables of a block's axes, in order.
using Axes = std::vector<int>;

/// How the code refers to a variable's innermost block.
struct Lane {
  std::string index;
  /// The length of its axis; empty for a scalar.
  std::string count;
  /// Its first index, as a scalar.
  std::string first;
  /// Which lanes are in range; empty if all are.
  std::string mask;
  /// True if the variable's size makes every block whole; empty if no size does.
  std::string is_even;
};

class KernelScope {
 public:
  struct Argument {
    enum class Kind : uint8_t { Tensor, Plain, Size, Param, Constant };
    Kind kind;
    std::vector<std::string> names;
    std::string value;  ///< In the host's code.
  };

  KernelScope(const Plan& plan, size_t stage, const Kernels& kernels, int number,
              const ModuleNames& module, const Slab* slab);

  /// A symbol for a size that the host works out.
  IndexExpr size_argument(const std::string& name, const std::string& value);
  /// A symbol that the code calls exactly this.
  IndexExpr symbol_for(const std::string& name);
  std::string constant_argument(const std::string& name, const std::string& value);
  void add_tensor(const TensorNames& tensor);

  std::string text(const IndexExpr& expr);
  /// For a part of an address, which cannot overflow where it is used.
  std::string offset_text(const IndexExpr& expr);
  /// How many of the largest size of a small call it may come to; see index_type in
  /// support/host.py.
  static double reach(const IndexExpr& expr);
  static constexpr double kLargestSmallSize = 1 << 22;
  static constexpr double kLargestReach = 256;

  /// Those of `vars` that are no scalars, in the kernel's order.
  Axes axes_of(VarSet vars) const;
  std::string shape(const Axes& axes) const;
  /// A block whose axes are `from`, made to broadcast against `to`. The text must be an atom.
  static std::string aligned(const std::string& text, const Axes& from, const Axes& to);
  /// The lanes of all of `vars` that are in range, as a list of conditions.
  std::vector<std::string> masks(VarSet vars, const Axes& axes) const;
  /// For a load or a store where all of them hold.
  std::string mask_text(const std::vector<std::string>& conditions) const;
  /// An index of a tensor, for where it lies in memory.
  std::vector<Affine> stored_index(const Window& window) const;
  std::vector<std::string> extent_names();
  /// The variable that runs over the parts of a split one, where they are merged.
  int parts_var(int var) const;

  const Plan& plan;
  const Stage& source;
  const Kernels& kernels;
  const Kernel& kernel;
  const int number;
  const ModuleNames& module;
  /// Null unless this kernel runs for each slab. Then the variable that is cut, and its range.
  const Slab* slab;
  int slab_var = kNone;
  RangeExpr slab_range;
  /// With this kernel's loop sizes. Printers add nodes to its graph.
  StagePlan stage;
  Dag& graph = stage.program.graph;

  Names names;
  Symbols symbols;
  std::vector<Argument> arguments;
  std::vector<IndexExpr> extents;  ///< By variable.
  std::vector<Lane> lanes;         ///< By variable, and then for each `parts_var`.
  /// A variable that is an axis for now, though its block may be a scalar.
  int widened = kNone;
  /// Values that are the same for every program, and then the code.
  Writer uniforms, code;
  /// Some index formula could overflow 32 bits, however small the call.
  bool needs_wide_indices = false;

 private:
  IndexExpr on_host_if_costly(const IndexExpr& expr);

  std::map<int, std::string> symbol_names_;
  std::vector<std::pair<IndexExpr, IndexExpr>> host_values_;
};

inline VarSet set_of(const Axes& axes) {
  VarSet set = 0;
  for (const int var : axes) set |= bit(var);
  return set;
}

}  // namespace kintile::triton
