// Prints what a kernel does to its blocks: loads, stores, formulas and contractions.
#pragma once

#include "targets/triton/terms.h"

namespace kintile::triton {

/// The memory that a stage needs besides its tensors, by buffer.
struct Workspace {
  /// Partial results: an axis for the parts of each split variable, then the buffer's variables.
  std::map<int, TensorNames> partials;
  /// Buffers that are not in registers: an axis for the programs, then the buffer's variables.
  std::map<int, TensorNames> scratch;
};

class InstructionPrinter {
 public:
  InstructionPrinter(KernelScope& scope, const Workspace& workspace);

  void allocate(int buffer, const BoxExpr& box) { origins_[buffer] = box; }
  /// With `is_unmasked`, a formula leaves out its tests of indices.
  void print(const Instruction& instruction, bool is_unmasked);
  /// At the end of their loop, saves partial results or reads them back.
  void exchange(int partials);

  /// For each variable on the grid, the program's place along it.
  std::map<int, std::string> places;
  bool checks_indices = false;

 private:
  struct Value {
    Term term;
    Axes axes;
  };

  Value read(int buffer);
  Term operand(int buffer, const Axes& axes);
  /// The term must have the axes of the TermPrinter's formula, which are `axes`.
  void write(int buffer, const Term& term, const Axes& axes);
  const std::string& name_of(int buffer);

  std::string index_text(const Affine& form, const Axes& axes, bool is_checked);
  std::string address(const TensorNames& tensor, const std::vector<std::string>& indices) const;
  std::vector<std::string> indices_of(VarSet vars, const Axes& axes) const;
  std::string scratch_address(int buffer, const Axes& axes);
  std::vector<std::string> in_range(const std::string& index, const IndexExpr& size);
  std::string load_text(const std::string& pointers, const std::vector<std::string>& masks) const;
  void store(const std::string& pointers, const std::string& value, VarSet vars, VarSet own,
             const Axes& axes);

  void load(const Load& load);
  std::optional<std::string> descriptor_for(const Load& load, const Axes& axes);
  void gather(const Gather& gather);
  void compute(const Compute& compute, bool is_unmasked);
  void reduce(const Compute& compute, const Term& term, const Axes& axes);
  void contract(const Compute& compute, const Dot& dot);
  std::string dot_operand(int buffer, const std::vector<Axes>& groups, VarSet reduced,
                          bool is_narrow);
  void scatter(const Compute& compute, const Axes& axes);
  void merge(const Reduce& reduce);

  KernelScope& scope_;
  const Program& program_ = scope_.stage.program;
  const Workspace& workspace_;
  TermPrinter terms_{scope_};
  std::map<int, Value> values_;
  std::map<int, std::string> names_, descriptors_;
  std::map<int, BoxExpr> origins_;
  /// By buffer.
  std::vector<int> writers_;
  std::vector<bool> feeds_dot_, is_loaded_;
};

}  // namespace kintile::triton
