#include "compiler/fuse/groups.h"

#include <cmath>

#include "compiler/fuse/sorted_rows.h"
#include "support/limits.h"
#include "support/vectors.h"

namespace kintile {
namespace {

bool is_zero(const ExprNode& node) {
  return node.as<Constant>() && node.as<Constant>()->value == Scalar{};
}

std::vector<Dim> without(std::vector<Dim> dims, const std::vector<Dim>& others) {
  std::erase_if(dims, [&](const Dim& dim) { return has_dim(others, dim); });
  return dims;
}

bool uses_any(const Expr& expr, const std::vector<Dim>& dims) {
  return std::ranges::any_of(dims, [&](const Dim& dim) { return uses_dim(expr, dim); });
}

/// sum(depth, left * matrix), where one index of `matrix` is data that varies along `rows`.
struct Routed {
  Expr matrix;
  size_t axis;
  std::vector<Dim> rows, depth, columns;
  Product left{}, outside{};
  std::vector<Expr> guards{};  ///< Without these, a row's choice may be anything.

  const Tensor& tensor() const { return matrix.node().as<TensorRead>()->tensor; }
  const Expr& choice() const { return matrix.node().operands[axis]; }
};

std::optional<Routed> as_routed(const ExprNode& sum, const Product& factors, size_t at,
                                const std::vector<Expr>& guards) {
  const auto& [matrix, divides] = factors[at];
  const std::vector<Expr>& indices = matrix.node().operands;
  if (divides || !matrix.node().as<TensorRead>() || std::ranges::count_if(indices, reads_data) != 1)
    return {};
  const auto choice = std::ranges::find_if(indices, reads_data);
  const std::vector<Dim> rows = free_dims(*choice);
  const std::vector<Dim> depth = without(sum.as<Reduction>()->dims, rows);
  Routed routed{matrix, static_cast<size_t>(choice - indices.begin()), rows, depth,
                without(free_dims(matrix), joined(rows, depth))};
  for (size_t other = 0; other < factors.size(); ++other) {
    if (other != at)
      (uses_any(factors[other].first, depth) ? routed.left : routed.outside)
          .push_back(factors[other]);
  }
  const Expr left = product_of(routed.left);
  const auto uses_rows = [&](const Expr& index) { return uses_any(index, rows); };
  if (!uses_rows(left) || !uses_any(matrix, depth) || routed.columns.empty() ||
      std::ranges::count_if(indices, uses_rows) != 1 ||
      !without(free_dims(left), joined(rows, depth)).empty())
    return {};
  for (const Expr& guard : guards) {
    if (uses_any(guard, sum.as<Reduction>()->dims) || !may_protect(guard, left * matrix)) continue;
    const auto is_protected = [&](const Expr& index) {
      return &index != &*choice && !index.node().as<DimIndex>();
    };
    if (may_protect(guard, left) || std::ranges::any_of(indices, is_protected) ||
        !without(free_dims(guard), rows).empty())
      return {};
    routed.guards.push_back(guard);
  }
  return routed;
}

/// Zero if too few rows share a matrix. A group's last block is half empty on average.
int64_t block_size_for(double rows, int64_t choices, bool is_padding_free) {
  const double each = rows / static_cast<double>(choices);
  if (choices == 0 || each < 2 || rows >= kMostRows) return 0;
  // One block should then hold a whole group, so that its matrix is read once.
  if (is_padding_free)
    return std::min<int64_t>(round_up(static_cast<int64_t>(each + 3 * std::sqrt(each)), 16), 384);
  const auto half = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(each / 2)));
  return std::clamp<int64_t>(half, 16, 128);
}

class Grouper {
 public:
  explicit Grouper(Expansion& expansion) : expansion_(expansion) {}

  Expr change(const Tensor& func, const Expr& expr, const std::vector<Expr>& guards) {
    const ExprNode& node = expr.node();
    if (!node.as<Reduction>() || node.as<Reduction>()->op != Op::Add || !is_float(node.type))
      return expr;
    const Product factors = factors_of(node.operands[0]);
    for (size_t at = 0; at < factors.size(); ++at) {
      const std::optional<Routed> routed = as_routed(node, factors, at, guards);
      const std::optional<Expr> products = routed ? by_blocks(func, *routed) : std::nullopt;
      if (!products) continue;
      const Expr term = product_of(joined({{*products, false}}, routed->outside));
      const std::vector<Dim> rest = without(node.as<Reduction>()->dims, routed->depth);
      return rest.empty() ? term : sum(rest, term);
    }
    return guards.empty() ? outer_products(func, node).value_or(expr) : expr;
  }

  std::vector<Expr> requirements;

 private:
  SortedRows sort(const Tensor& func, const std::string& chosen_from, const Choices& choices,
                  int64_t block_size) {
    SortedRows sorted = sort_rows(expansion_, func.name(), chosen_from, choices, block_size);
    requirements.push_back(count_of(choices.rows) < kMostRows);
    return sorted;
  }

  std::optional<Expr> by_blocks(const Tensor& func, const Routed& routed) {
    const Dim& choices = routed.tensor().dims()[routed.axis];
    const int64_t size =
        block_size_for(expansion_.elements(routed.rows), expansion_.size_of(choices),
                       expansion_.problem.cuts_blocks_short);
    if (size == 0 || routed.columns.size() + 2 > kMaxRank) return {};
    const SortedRows sorted =
        sort(func, routed.tensor().name(),
             {routed.rows, guarded(routed.guards, routed.choice(), -1), choices.size()}, size);
    std::vector<Expr> indices = routed.matrix.node().operands;
    indices[routed.axis] = sorted.owner;
    const Func products = expansion_.names.define(
        func.name() + ".grouped", joined({sorted.block, sorted.member}, routed.columns),
        sum(routed.depth,
            sorted.in_slots(product_of(routed.left)) * routed.tensor().read(indices)));
    expansion_.stored[products.name()] = kRowsAreSorted;

    const auto size_of = [&](const Dim& own) {
      return static_cast<double>(expansion_.size_of(own));
    };
    const double full = expansion_.elements(routed.rows) / size_of(sorted.member);
    const double groups = size_of(choices);
    const double used = std::min(std::max(full + groups / 2, groups), size_of(sorted.block));
    expansion_.wanted.emplace(
        products.name(),
        Expansion::Wanted{sorted.source >= 0, used / size_of(sorted.block), full / used});
    return products.read(joined(sorted.slot_of_row(routed.choice()), indices_of(routed.columns)));
  }

  /// The matrices' gradient, sum(rows, select(choice == into, left * right, 0)), takes one
  /// contraction for each block of rows.
  std::optional<Expr> outer_products(const Tensor& func, const ExprNode& total) {
    const std::vector<Dim>& rows = total.as<Reduction>()->dims;
    const ExprNode& term = total.operands[0].node();
    if (!term.is(Op::Select) || !term.operands[0].node().is(Op::Equal) ||
        !is_zero(term.operands[2].node()))
      return {};
    const std::vector<Expr>& sides = term.operands[0].node().operands;
    const size_t side = sides[0].node().as<DimIndex>() ? 0 : 1;
    const auto* into = sides[side].node().as<DimIndex>();
    const Expr& choice = sides[1 - side];
    const Expr& product = term.operands[1];
    const std::vector<Dim> columns = without(free_dims(product), rows);
    Product factors = factors_of(product);
    const auto suits = [&](const auto& factor) {
      const auto is_plain = [](const ExprNode& node) {
        const auto is_index = [](const Expr& index) { return index.node().as<DimIndex>(); };
        return node.as<TensorRead>() ? std::ranges::all_of(node.operands, is_index)
                                     : bound_dims(node).empty() && !node.as<Scan>();
      };
      return !without(columns, free_dims(factor.first)).empty() &&
             !has_node(factor.first, std::not_fn(is_plain));
    };
    if (!into || has_dim(rows, into->dim) || uses_dim(product, into->dim) || !reads_data(choice) ||
        is_float(choice.node().type) || !without(free_dims(choice), rows).empty() ||
        !std::ranges::all_of(factors, suits) || columns.size() + 1 > kMaxRank)
      return {};
    const int64_t size =
        block_size_for(expansion_.elements(rows), expansion_.size_of(into->dim), false);
    if (size == 0) return {};
    const SortedRows sorted = sort(func, func.name(), {rows, choice, into->dim.size()}, size);
    for (auto& [factor, divides] : factors)
      factor = select(sorted.source >= 0, sorted.in_slots(factor), divides ? 1.0 : 0.0);
    const Expr part =
        expansion_.names.name(func.name() + ".part", joined({sorted.block}, func.dims()),
                              sum(sorted.member, product_of(factors)));
    return sum(sorted.block, select(sorted.owner == into->dim, part, 0));
  }

  Expansion& expansion_;
};

}  // namespace

void group_routed_products(Expansion& expansion) {
  Problem& problem = expansion.problem;
  const auto chooses_by_data = [](const Tensor& func) {
    return has_node(*func.node().body, [](const ExprNode& node) {
      return (node.as<TensorRead>() || node.is(Op::Equal)) &&
             std::ranges::any_of(node.operands, reads_data);
    });
  };
  if (std::ranges::none_of(problem.algorithm.data().funcs, chooses_by_data)) return;
  Grouper grouper(expansion);
  const Algorithm grouped =
      with_bodies(problem.algorithm, [&](const Tensor& func, const Expr& body) {
        return rebuilt(body, [&](const Expr& expr, const std::vector<Expr>& guards) {
          return grouper.change(func, expr, guards);
        });
      });
  if (grouper.requirements.empty()) return;
  SizeRules rules = problem.algorithm.data().size_rules;
  rules.requirements = joined(rules.requirements, grouper.requirements);
  problem.algorithm = {grouped.name(), grouped.inputs(), grouped.outputs(), rules};
}

}  // namespace kintile
