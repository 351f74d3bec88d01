// Changes to formulas and algorithms, which make new ones.
#pragma once

#include <algorithm>
#include <set>

#include "dsl/nodes.h"

namespace kintile {

/// The dims whose index the formula uses and does not reduce, in the order of their first use.
std::vector<Dim> free_dims(const Expr& expr);
bool uses_dim(const Expr& expr, const Dim& dim);
bool has_dim(const std::vector<Dim>& dims, const Dim& dim);
std::vector<Expr> indices_of(const std::vector<Dim>& dims);

/// False if no read in `expr` can depend on `guard` to stay in range: a test of indices alone
/// cannot keep other indices in range.
bool may_protect(const Expr& guard, const Expr& expr);

/// Puts a formula in the place of each named dim's index. `expr` must hold no reduction.
Expr substituted(const Expr& expr, const std::map<std::string, Expr>& indices);

/// A product's factors, and whether each divides. Any other formula is its one factor.
using Product = std::vector<std::pair<Expr, bool>>;
Product factors_of(const Expr& product);
Expr product_of(const Product& factors);

/// Copies of the Funcs, and of all that they read, with each named tensor replaced.
std::vector<Func> with_tensors(const std::vector<Func>& funcs,
                               const std::map<std::string, Tensor>& replacements);

/// The algorithm with one input computed by a Func instead. That Func's inputs come last.
Algorithm with_input_defined(const Algorithm& algorithm, const std::string& input, const Func& func,
                             const std::vector<Input>& its_inputs);

/// Gives out names that no tensor or dim of an algorithm has.
class NameSource {
 public:
  explicit NameSource(const Algorithm& algorithm);
  std::string fresh(const std::string& wanted);
  /// The dim that runs over the members of a group of this size. Sums over one dim can share a
  /// loop, so it is the same each time, unless it is among `taken`.
  Dim member_of(const Expr& size, const std::vector<Dim>& taken);
  /// A new Func with a fresh name.
  Func define(const std::string& wanted, const std::vector<Dim>& dims, const Expr& body);

 private:
  std::set<std::string> taken_;
  std::multimap<std::string, Dim> members_;
};

}  // namespace kintile
