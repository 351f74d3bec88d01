#include "compiler/fuse/sizes.h"

#include <kintile/errors.h>

#include "dsl/nodes.h"
#include "support/limits.h"
#include "support/text.h"

namespace kintile {
namespace {

using Formulas = std::map<std::string, IndexExpr>;

IndexExpr formula_of(const Expr& expr, const Formulas& sizes) {
  const ExprNode& node = expr.node();
  if (const auto* constant = node.as<Constant>()) return constant->value.integer;
  if (const auto* size = node.as<DimSize>()) return sizes.at(size->dim.name());
  std::vector<std::optional<IndexExpr>> operands;
  for (const Expr& operand : node.operands) operands.emplace_back(formula_of(operand, sizes));
  const Op op = node.as<Elementwise>()->op;
  if (const std::optional<IndexExpr> result = apply_to_formulas(op, node.type, operands))
    return *result;
  fail<ValueError>("code for any sizes cannot work out the size formula {}", to_string(expr));
}

/// Finds each `dim.size % divisor == 0` that a requirement states.
void find_divisors(const Expr& requirement, std::map<std::string, Expr>& divisors) {
  const std::vector<Expr>& sides = requirement.node().operands;
  for (size_t side = 0; side < sides.size(); ++side) {
    if (requirement.node().is(Op::And)) find_divisors(sides[side], divisors);
    if (!requirement.node().is(Op::Equal) || !sides[side].node().is(Op::Mod)) continue;
    const auto* zero = sides[1 - side].node().as<Constant>();
    const auto* size = sides[side].node().operands[0].node().as<DimSize>();
    if (zero && zero->value.integer == 0 && size && !size->dim.derived_size())
      divisors.emplace(size->dim.name(), sides[side].node().operands[1]);
  }
}

}  // namespace

void add_sizes(const Problem& problem, Pipeline& pipeline) {
  if (!problem.any_sizes) {
    pipeline.sizes = {problem.sizes.begin(), problem.sizes.end()};
    return;
  }
  const AlgorithmData& algorithm = problem.algorithm.data();
  const auto require = [&](const IndexExpr& holds, std::string text) {
    if (holds != 1) pipeline.requirements.push_back({holds, std::move(text)});
  };
  Formulas plain;
  for (int at = 0; at < std::ssize(algorithm.dims); ++at) {
    const Dim& dim = algorithm.dims[at];
    if (!dim.derived_size()) {
      plain[dim.name()] =
          IndexExpr::symbol(at, dim.name(), std::max<int64_t>(problem.sizes.at(dim.name()), 1));
      continue;
    }
    const IndexExpr size = plain[dim.name()] = formula_of(*dim.derived_size(), plain);
    require(both(is_at_most(0, size), is_at_most(size, kMaxDimSize)),
            fmt::format("{}.size is from 0 to 2^40", dim.name()));
  }
  std::map<std::string, Expr> divisors;
  for (const Expr& requirement : algorithm.size_rules.requirements) {
    require(formula_of(requirement, plain), to_string(requirement));
    find_divisors(requirement, divisors);
  }
  // A size that is written as a product lets an index that divides it stay affine.
  for (const Dim& dim : algorithm.dims) {
    IndexExpr size =
        dim.derived_size() ? formula_of(*dim.derived_size(), pipeline.sizes) : plain.at(dim.name());
    if (const auto found = divisors.find(dim.name()); found != divisors.end()) {
      const IndexExpr divisor = formula_of(found->second, plain);
      const IndexExpr product = divisor * floor_div(size, divisor);
      if (!divisor.is_constant() || divisor == 0) {
        require(is_equal(size, product),
                fmt::format("{}.size is a multiple of {}", dim.name(), to_string(found->second)));
      }
      size = product;
    }
    pipeline.sizes[dim.name()] = size;
  }
}

std::vector<IndexExpr> extents_of(const Tensor& tensor, const Pipeline& pipeline) {
  std::vector<IndexExpr> extents;
  for (const Dim& dim : tensor.dims()) extents.push_back(pipeline.sizes.at(dim.name()));
  return extents;
}

}  // namespace kintile
