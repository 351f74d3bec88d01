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

/// False if no read in `expr` can depend on `guard` to stay in range: a test along some dims
/// cannot keep a formula of other dims in range, such as a query head's key head.
bool may_protect(const Expr& guard, const Expr& expr);

/// Puts a formula in the place of each named dim's index. No reduction in `expr` may run over a dim
/// of those formulas, and no named dim may be a rank or that of a scan.
Expr substituted(const Expr& expr, const std::map<std::string, Expr>& indices);

bool has_node(const Expr& expr, const std::function<bool(const ExprNode&)>& matches);
bool reads_data(const Expr& expr);

/// A Func's formula at the indices of a read of it. Empty for any other node, and if the formula
/// could not take those indices as `substituted` puts them.
std::optional<Expr> inlined(const Expr& read);

/// The term under its guards.
Expr guarded(const std::vector<Expr>& guards, Expr term, const Expr& otherwise = 0);

/// Gets a node whose operands are rebuilt, and the conditions under which it is evaluated,
/// outermost first. Returns what stands for it.
using NodeChange = std::function<Expr(const Expr&, const std::vector<Expr>& guards)>;
Expr rebuilt(const Expr& expr, const NodeChange& change, std::vector<Expr> guards = {});

/// The algorithm with each Func defined anew, in order. `change` gets the Func, and its formula
/// with reads of the new Funcs.
Algorithm with_bodies(const Algorithm& algorithm,
                      const std::function<Expr(const Tensor&, const Expr&)>& change);

/// The dims in the order that they have in `model`; the others come last.
std::vector<Dim> ordered_like(const std::vector<Dim>& model, std::vector<Dim> dims);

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
  /// A read of a new Func, over the formula's dims in the order of `model`.
  Expr name(const std::string& wanted, const std::vector<Dim>& model, const Expr& body);

 private:
  std::set<std::string> taken_;
  std::multimap<std::string, Dim> members_;
};

}  // namespace kintile
