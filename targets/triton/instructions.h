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
  /// Gives a reduction's accumulator its first value.
  void clear(const Compute& compute);
  /// Whether a SkipUnless lets its block run.
  std::string condition_of(const SkipUnless& skip) {
    return operand(skip.buffer, {}).text + " != 0";
  }
  /// The least and the greatest index of `var` at which a count has a term that is not zero.
  std::pair<std::string, std::string> counted_range(const Compute& count, int var);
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
  std::string dot_operand(int buffer, const std::vector<Axes>& groups, VarSet reduced, DType type);
  void scatter(const Compute& compute, const Axes& axes);
  void merge(const Reduce& reduce);
  /// Starts a formula of the Compute, with the operands that it reads.
  void begin(const Compute& compute, const std::vector<NodeId>& roots, const Axes& axes);
  /// The term where all of `vars` are in range, and elsewhere what a reduction starts from.
  Term within(const Term& term, VarSet vars, const Axes& axes, Op op);

  // In orders.cpp.
  void scan(const Compute& compute, const Axes& axes);
  /// Inserts keys in order into a buffer, whose axes are `kept`.
  void keep_best(int buffer, const Axes& kept, int rank, const Term& keys, const Axes& axes,
                 VarSet reduced);
  /// A variable that later lines may assign.
  Term variable(const std::string& name, const Term& first);
  Term taken(const Term& block, const std::string& places, int var, const Axes& axes) const;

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
