// Prints the formulas of a kernel.
#pragma once

#include "targets/triton/scope.h"

namespace kintile::triton {

/// An expression for a block, or for a scalar.
struct Term {
  std::string text;
  DType type = DType::F32;
  /// The axes along which it varies. In a formula it has the others too, with one lane each.
  VarSet vars = 0;
  /// It needs no brackets.
  bool is_atom = true;
  /// A Python number, which takes the type of what it meets.
  bool is_literal = false;
  /// Of an integer in the kernel's index type; see KernelScope::reach. Infinite for any other.
  double reach = inf;
  /// A uniform factor that is yet to be applied, so that it can fold into the next.
  NodeId scale = kNone;
  /// It comes from a contraction, and so is far from overflowing.
  bool is_moderate = false;

  std::string atom() const { return is_atom ? text : "(" + text + ")"; }
};

class TermPrinter {
 public:
  explicit TermPrinter(KernelScope& scope);

  /// Starts a formula on blocks with these axes. `operands` stand for the nodes where it ends.
  void begin(Axes axes, std::map<NodeId, Term> operands);
  Term print(NodeId id);

  /// With its scale applied.
  Term plain(const Term& term);
  /// In the type, and no literal.
  Term converted(const Term& term, DType type);
  /// With all the lanes of the formula's axes.
  Term spread(const Term& term);
  /// The term where all the conditions hold, and elsewhere what a reduction starts from.
  Term or_identity(const Term& term, const std::vector<std::string>& conditions, VarSet vars,
                   Op op);
  /// Reduces `vars` away. The result has only the other axes.
  Term reduced(const Term& term, VarSet vars, Op op);
  Term apply(Op op, const std::vector<Term>& operands);

 private:
  Term print_new(NodeId id);
  Term print_uniform(NodeId id);
  Term print_map(NodeId id);
  std::optional<Term> print_for_short_results(NodeId id);
  Term print_exp2(NodeId exponent);
  std::optional<Term> index_as_float(NodeId id);
  Term apply_to_integers(Op op, std::vector<Term> operands);
  Term as_float(const Term& term);
  Term scaled(Term term, NodeId scale);
  bool is_positive(NodeId id, bool may_be_zero = false) const;

  KernelScope& scope_;
  Dag& graph_ = scope_.graph;
  /// The stage stores 16-bit floats, so a few of f32's last bits may be traded for speed.
  bool has_short_results_ = false;
  Axes axes_;
  std::map<NodeId, Term> known_, uniforms_;
};

}  // namespace kintile::triton
