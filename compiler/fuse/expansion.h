// An algorithm with its long scans and its routed products rewritten into what one stage can do.
#pragma once

#include "compiler/ir/stage.h"
#include "dsl/rewrite.h"

namespace kintile {

/// Why each named Func cannot be fused.
using Reasons = std::map<std::string, std::string>;

class Expansion {
 public:
  /// The Funcs that a schedule has `staged` are read from memory, and never looked into.
  Expansion(const Problem& given, std::set<std::string> staged);

  /// The given one, with the new algorithm and the sizes of its new dims.
  Problem problem;
  const std::set<std::string> staged;
  Reasons stored;
  /// The dims that no schedule may cut.
  std::set<std::string> whole;
  /// A condition on a Func's dims, without which an element is never read. The Func's first two
  /// dims are blocks and their members, and usual data needs these shares of them.
  struct Wanted {
    Expr condition;
    double blocks, members;
  };
  std::map<std::string, Wanted> wanted;  ///< By Func.

  // For the rewrites.
  NameSource names;
  Dim add_dim(const std::string& name, const Expr& size);
  int64_t size_of(const Dim& dim) const { return problem.sizes.at(dim.name()); }
  double elements(const std::vector<Dim>& dims) const;
};

}  // namespace kintile
