#include "dsl/sweeps.h"

#include "dsl/rewrite.h"
#include "dsl/serialize.h"

namespace kintile {
namespace {

bool is_sweep(const ExprNode& node) { return node.as<Scan>() || node.as<Selection>(); }

bool is_plain(const Expr& expr) {
  const ExprNode& node = expr.node();
  const auto is_dim = [](const Expr& index) { return index.node().as<DimIndex>() != nullptr; };
  return node.as<Constant>() ||
         (node.as<TensorRead>() && std::ranges::all_of(node.operands, is_dim));
}

}  // namespace

Algorithm with_plain_sweeps(const Algorithm& algorithm) {
  const auto has_sweep = [](const Tensor& func) { return has_node(*func.node().body, is_sweep); };
  if (std::ranges::none_of(algorithm.data().funcs, has_sweep)) return algorithm;
  NameSource names(algorithm);
  std::map<std::string, Expr> named;  // By formula, so that a repeated one is one Func.
  return with_bodies(algorithm, [&](const Tensor& func, const Expr& body) {
    const auto name = [&](const char* role, const Expr& formula) {
      const std::string key = to_json(formula).dump();
      if (!named.contains(key))
        named.emplace(key, names.name(func.name() + role, func.dims(), formula));
      return named.at(key);
    };
    const auto with_plain_operands = [&](const ExprNode& node, std::vector<Expr> guards) {
      const Dim& dim = node.as<Scan>() ? node.as<Scan>()->dim : node.as<Selection>()->dim;
      const Dim* own = own_dim(node);
      std::erase_if(guards, [&](const Expr& guard) {
        return uses_dim(guard, dim) || (own && uses_dim(guard, *own));
      });
      constexpr std::array kRoles{".term", ".initial", ".decay"};
      std::vector<Expr> operands;
      for (Expr operand : node.operands) {
        // On its own, it is no longer under the selects that kept its reads in range.
        std::vector<Expr> needed = guards;
        std::erase_if(needed, [&](const Expr& guard) { return !may_protect(guard, operand); });
        operand = guarded(needed, operand);
        operands.push_back(is_plain(operand) ? operand : name(kRoles.at(operands.size()), operand));
      }
      return make_node(node.kind, std::move(operands), node.type);
    };
    const NodeChange change = [&](const Expr& expr, const std::vector<Expr>& guards) {
      if (!is_sweep(expr.node())) return expr;
      return name(expr.node().as<Scan>() ? ".scan" : ".order",
                  with_plain_operands(expr.node(), guards));
    };
    const ExprNode& node = body.node();
    if (!is_sweep(node) || free_dims(body).size() != func.dims().size())
      return rebuilt(body, change);
    std::vector<Expr> operands;
    for (const Expr& operand : node.operands) operands.push_back(rebuilt(operand, change));
    return with_plain_operands(make_node(node.kind, std::move(operands), node.type).node(), {});
  });
}

}  // namespace kintile
