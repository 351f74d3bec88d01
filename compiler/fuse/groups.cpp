#include "compiler/fuse/groups.h"

#include <cmath>

#include "support/limits.h"
#include "support/vectors.h"

namespace kintile {
namespace {

/// Rows are numbered in f32 while they are sorted.
constexpr int64_t kMostRows = 1 << 24;
constexpr const char* kReason = "rows are sorted by the matrix that they choose";

bool reads_data(const Expr& expr) {
  return has_node(expr, [](const ExprNode& node) { return node.as<TensorRead>() != nullptr; });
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

/// Each of `dims` at one place of their row-major order.
std::map<std::string, Expr> unflattened(const std::vector<Dim>& dims, Expr place) {
  std::map<std::string, Expr> indices;
  for (size_t at = dims.size(); at-- > 1;) {
    indices.emplace(dims[at].name(), place % dims[at].size());
    place = floordiv(place, dims[at].size());
  }
  indices.emplace(dims[0].name(), place);
  return indices;
}

class Grouper {
 public:
  Grouper(Expansion& expansion, const Tensor& func, const Routed& routed)
      : expansion_(expansion), func_(func), routed_(routed) {}

  /// A counting sort gives each row a slot. Each choice has whole blocks of slots.
  Expr run(int64_t block_size) {
    const std::vector<Dim>& rows = routed_.rows;
    Expr count = rows[0].size();
    Expr own_row = rows[0];
    for (const Dim& dim : std::span(rows).subspan(1)) {
      count = count * dim.size();
      own_row = own_row * dim.size() + dim;
    }
    const Expr choices = routed_.tensor().dims()[routed_.axis].size();
    const auto dim = [&](const char* role, const Expr& size) {
      return expansion_.add_dim(rows[0].name() + role, size);
    };
    const Dim row = dim(".row", count), group = dim(".group", choices);
    const Dim block = dim(".block", floordiv(count, block_size) + choices),
              member = dim(".member", block_size);
    const Dim slot = dim(".slot", block.size() * block_size);
    expansion_.whole.insert(member.name());

    const Func choice =
        stored(".choice", {row},
               substituted(guarded(routed_.guards, routed_.choice(), -1), unflattened(rows, row)));
    const Expr chooses = choice(row) == group;
    const Func earlier =
        named(".earlier", {row, group},
              exclusive_sum(row, named(".chooses", {row, group}, chooses)(row, group)));
    const Func place = stored(".place", {row}, sum(group, select(chooses, earlier(row, group), 0)));
    const Func blocks =
        stored(".blocks", {group}, floordiv(sum(row, chooses) + (block_size - 1), block_size));
    // A choice that is out of range is reported under this name.
    const Func first = expansion_.names.define(routed_.tensor().name() + ".groups", {group},
                                               exclusive_sum(group, blocks(group)));
    expansion_.stored[first.name()] = kReason;
    const auto slot_of = [&](const Expr& chosen, const Expr& at) {
      return first(chosen) * block_size + place(at);
    };
    const Expr lands =
        select((choice(row) >= 0) & (choice(row) < choices), slot_of(choice(row), row), -1);
    const Func source = stored(".source", {slot},
                               cast(DType::Int64, scatter_add({row}, slot, lands, row + 1.0)) - 1);
    const Func owner = stored(".owner", {block}, sum(group, first(group) <= block) - 1);

    std::vector<Expr> indices = routed_.matrix.node().operands;
    indices[routed_.axis] = owner(block);
    const Expr left =
        substituted(product_of(routed_.left),
                    unflattened(rows, maximum(source(block * block_size + member), 0)));
    const Func products = stored(".grouped", joined({block, member}, routed_.columns),
                                 sum(routed_.depth, left * routed_.tensor().read(indices)));
    const auto size_of = [&](const Dim& own) {
      return static_cast<double>(expansion_.size_of(own));
    };
    const double full = size_of(row) / size_of(member);
    const double used =
        std::min(std::max(full + size_of(group) / 2, size_of(group)), size_of(block));
    expansion_.wanted.emplace(products.name(),
                              Expansion::Wanted{source(block * block_size + member) >= 0,
                                                used / size_of(block), full / used});
    const Expr own = slot_of(routed_.choice(), own_row);
    return products.read(
        joined({floordiv(own, block_size), own % block_size}, indices_of(routed_.columns)));
  }

 private:
  static Expr exclusive_sum(const Dim& dim, const Expr& term) {
    return make_scan({Op::Add, dim, false, true}, {term, 0});
  }

  Func named(const char* role, const std::vector<Dim>& dims, const Expr& body) {
    return expansion_.names.define(func_.name() + role, dims, body);
  }

  Func stored(const char* role, const std::vector<Dim>& dims, const Expr& body) {
    Func func = named(role, dims, body);
    expansion_.stored[func.name()] = kReason;
    return func;
  }

  Expansion& expansion_;
  const Tensor& func_;
  const Routed& routed_;
};

/// Zero if too few rows share a matrix. A group's last block is half empty on average.
int64_t block_size_for(const Expansion& expansion, const Routed& routed) {
  const double rows = expansion.elements(routed.rows);
  const auto choices = static_cast<double>(expansion.size_of(routed.tensor().dims()[routed.axis]));
  if (choices == 0 || rows < 2 * choices || rows >= kMostRows ||
      routed.columns.size() + 2 > kMaxRank)
    return 0;
  // Where padding is free, one block should hold a whole group, so that its matrix is read once.
  if (expansion.problem.cuts_blocks_short) {
    const double most = rows / choices + 3 * std::sqrt(rows / choices);
    return std::min<int64_t>(round_up(static_cast<int64_t>(most), 16), 384);
  }
  const auto half = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(rows / choices / 2)));
  return std::clamp<int64_t>(half, 16, 128);
}

}  // namespace

void group_routed_products(Expansion& expansion) {
  Problem& problem = expansion.problem;
  const auto chooses_by_data = [](const Tensor& func) {
    return has_node(*func.node().body, [](const ExprNode& node) {
      return node.as<TensorRead>() && std::ranges::any_of(node.operands, reads_data);
    });
  };
  if (std::ranges::none_of(problem.algorithm.data().funcs, chooses_by_data)) return;
  SizeRules rules = problem.algorithm.data().size_rules;
  const Algorithm grouped =
      with_bodies(problem.algorithm, [&](const Tensor& func, const Expr& body) {
        return rebuilt(body, [&](const Expr& expr, const std::vector<Expr>& guards) {
          const ExprNode& node = expr.node();
          if (!node.as<Reduction>() || node.as<Reduction>()->op != Op::Add || !is_float(node.type))
            return expr;
          const Product factors = factors_of(node.operands[0]);
          for (size_t at = 0; at < factors.size(); ++at) {
            const std::optional<Routed> routed = as_routed(node, factors, at, guards);
            const int64_t block_size = routed ? block_size_for(expansion, *routed) : 0;
            if (block_size == 0) continue;
            Expr rows = 1;
            for (const Dim& dim : routed->rows) rows = rows * dim.size();
            rules.requirements.push_back(rows < kMostRows);
            const Expr term = product_of(joined(
                {{Grouper(expansion, func, *routed).run(block_size), false}}, routed->outside));
            const std::vector<Dim> rest = without(node.as<Reduction>()->dims, routed->depth);
            return rest.empty() ? term : sum(rest, term);
          }
          return expr;
        });
      });
  problem.algorithm = {grouped.name(), grouped.inputs(), grouped.outputs(), rules};
}

}  // namespace kintile
