#include "dsl/gradient/normal_form.h"

#include "dsl/rewrite.h"
#include "dsl/serialize.h"
#include "dsl/sweeps.h"

namespace kintile {
namespace {

class Normalizer {
 public:
  explicit Normalizer(const Algorithm& algorithm) : algorithm_(algorithm), names_(algorithm) {}

  Algorithm run() {
    return with_bodies(algorithm_, [&](const Tensor& func, const Expr& body) {
      func_ = &func;
      return rewrite(body, {}, true);
    });
  }

 private:
  /// `guards` are the tests of integers under which the formula is evaluated.
  Expr rewrite(const Expr& expr, const std::vector<Expr>& guards, bool is_body = false) {
    const ExprNode& node = expr.node();
    if (node.as<Reduction>()) return rewrite_reduction(node, guards, is_body);
    const bool is_select = node.is(Op::Select);
    std::vector<Expr> operands;
    for (const Expr& operand : node.operands) {
      std::vector<Expr> inner = guards;
      const auto is_real = [](const ExprNode& part) { return is_float(part.type); };
      if (is_select && !operands.empty() && !has_node(operands[0], is_real))
        inner.push_back(operands.size() == 1 ? operands[0] : ~operands[0]);
      operands.push_back(rewrite(operand, inner));
    }
    return operands.empty() ? expr : make_node(node.kind, std::move(operands), node.type);
  }

  Expr named(std::string_view role, const Expr& body) {
    const std::string key = to_json(body).dump();
    if (const auto known = named_.find(key); known != named_.end()) return known->second;
    const Expr read = names_.name(func_->name() + "_" + std::string(role), func_->dims(), body);
    return named_.emplace(key, read).first->second;
  }

  Expr rewrite_reduction(const ExprNode& node, std::vector<Expr> guards, bool is_body) {
    const Reduction& reduction = *node.as<Reduction>();
    const auto varies = [&](const Expr& expr) {
      return std::ranges::any_of(reduction.dims,
                                 [&](const Dim& dim) { return uses_dim(expr, dim); });
    };
    std::erase_if(guards, varies);
    Expr term = rewrite(node.operands[0], guards);
    Product inside;
    Product outside;
    if (reduction.op == Op::Add && is_float(node.type)) {
      for (const auto& factor : factors_of(term))
        (varies(factor.first) ? inside : outside).push_back(factor);
      if (!outside.empty()) term = product_of(inside);
    }
    // On its own, the reduction is no longer under the selects that kept its reads in range.
    std::erase_if(guards, [&](const Expr& guard) { return !may_protect(guard, term); });
    for (const Expr& guard : guards) term = select(guard, term, 0);
    if (reduction.op != Op::Add && is_float(node.type) && !term.node().as<TensorRead>())
      term = named("term", term);

    Expr total = make_reduction(reduction.op, reduction.dims, term);
    if (is_body && outside.empty() && free_dims(total).size() == func_->dims().size()) return total;
    Expr value = named(reduction_name(reduction.op), total);
    if (outside.empty()) return value;
    outside.insert(outside.begin(), {value, false});
    Expr has_terms = reduction.dims[0].size() > 0;
    for (size_t at = 1; at < reduction.dims.size(); ++at)
      has_terms = has_terms & (reduction.dims[at].size() > 0);
    return select(has_terms, product_of(outside), 0);
  }

  const Algorithm& algorithm_;
  NameSource names_;
  const Tensor* func_ = nullptr;
  std::map<std::string, Expr> named_;  ///< By their formula, so that a repeated one is one Func.
};

}  // namespace

Algorithm in_normal_form(const Algorithm& algorithm) {
  return Normalizer(with_plain_sweeps(algorithm)).run();
}

}  // namespace kintile
