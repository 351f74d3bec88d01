#pragma once

#include "dsl/rewrite.h"

namespace kintile {

/// What one read of a tensor adds to that tensor's gradient, at each point of the loop around it.
struct Contribution {
  Tensor tensor;
  std::vector<Expr> indices;
  std::vector<Dim> loop;
  /// The term is zero unless all of these hold, and only then may it be evaluated. Outermost first.
  std::vector<Expr> guards;
  Expr term;
};

/// Of each read of an `active` tensor in a Func in normal form, given the Func's own gradient.
std::vector<Contribution> apply_chain_rule(const Tensor& func, const Expr& gradient,
                                           const std::set<std::string>& active, NameSource& names);

}  // namespace kintile
