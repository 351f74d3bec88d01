#include "dsl/gradient/chain_rule.h"

#include <numbers>

namespace kintile {
namespace {

/// The gradient of operand `at` of an elementwise value, whose own gradient is `g`.
Expr operand_gradient(const Expr& value, size_t at, const Expr& g) {
  const Expr& a = value.node().operands.front();
  const Expr& b = value.node().operands.back();
  const Expr& own = at == 0 ? a : b;
  const Expr& other = at == 0 ? b : a;
  const Op op = value.node().as<Elementwise>()->op;
  switch (op) {
    case Op::Sub: return at == 0 ? g : g * -1.0;
    case Op::Mul: return g * other;
    case Op::Div: return at == 0 ? g / b : g * value / b * -1.0;
    case Op::Mod: return at == 0 ? g : g * floordiv(a, b) * -1.0;
    case Op::Pow:
      // The selects give the limits where a factor is zero and the other is infinite.
      return at == 0 ? g * select(b == 0, 0.0, b * pow(a, b - 1.0))
                     : g * select((a == 0) & (b >= 0), 0.0, value * log(a));
    case Op::Minimum: return select(other < own, 0, select(own == other, g * 0.5, g));
    case Op::Maximum: return select(own < other, 0, select(own == other, g * 0.5, g));
    case Op::Neg: return g * -1.0;
    case Op::Abs: return g * select(a < 0, -1.0, select(a > 0, 1.0, 0.0));
    case Op::Exp: return g * value;
    case Op::Log: return g / a;
    case Op::Log2: return g / a * std::numbers::log2e;
    case Op::Log10: return g / a * std::numbers::log10e;
    case Op::Sqrt: return g / value * 0.5;
    case Op::Rsqrt: return g * (value * value * value) * -0.5;
    case Op::Tanh: return g * (1 - value * value);
    case Op::Erf: return g * exp(-(a * a)) * (2 * std::numbers::inv_sqrtpi);
    case Op::Sin: return g * cos(a);
    case Op::Cos: return g * sin(a) * -1.0;
    case Op::Add:
    case Op::Cast:
    case Op::Select: return g;
    // These are flat or give no float, so no gradient reaches them.
    case Op::FloorDiv:
    case Op::Floor:
    case Op::Round:
    case Op::BitAnd:
    case Op::BitOr:
    case Op::BitXor:
    case Op::ShiftLeft:
    case Op::ShiftRight:
    case Op::ToKey:
    case Op::FromKey:
    case Op::Hash:
    case Op::Less:
    case Op::LessEqual:
    case Op::Equal:
    case Op::NotEqual:
    case Op::And:
    case Op::Or:
    case Op::Not: break;
  }
  refuse_op(op, "a gradient");
}

class ChainRule {
 public:
  ChainRule(const Tensor& func, const std::set<std::string>& active, NameSource& names)
      : func_(func), active_(active), names_(names), loop_(func.dims()) {}

  std::vector<Contribution> run(const Expr& gradient) {
    const Expr& body = *func_.node().body;
    const auto* reduction = body.node().as<Reduction>();
    if (!reduction) {
      if (body.node().as<Scan>()) {
        pull_through_scan(body.node(), gradient);
      } else if (const auto* top = body.node().as<Selection>()) {
        const Expr& term = body.node().operands[0];
        const Expr where = named("_index", argtop(top->dim, *top->rank, term));
        loop_.push_back(top->dim);
        descend(term, select(where == top->dim, gradient, 0), {});
      } else {
        descend(body, gradient, {});
      }
      return std::move(found_);
    }
    loop_.insert(loop_.end(), reduction->dims.begin(), reduction->dims.end());
    const Expr& term = body.node().operands[0];
    if (reduction->op == Op::Add) {
      descend(term, gradient, {});
    } else {
      // Terms that tie share the gradient.
      const Expr wins = term == func_.read(indices_of(func_.dims()));
      const Func ties = names_.define(func_.name() + "_ties", func_.dims(),
                                      sum(reduction->dims, select(wins, 1.0, 0.0)));
      descend(term, select(wins, gradient / ties.read(indices_of(func_.dims())), 0), {});
    }
    return std::move(found_);
  }

 private:
  Expr named(const char* role, const Expr& body) {
    return names_.name(func_.name() + role, func_.dims(), body);
  }

  /// The gradient of the value after each step is a recurrence that runs the other way. A running
  /// extreme is a recurrence too: it keeps all of its value, or takes the term instead.
  void pull_through_scan(const ExprNode& node, Expr gradient) {
    const Scan& scan = *node.as<Scan>();
    const Dim& t = scan.dim;
    const Expr is_first = scan.reverse ? t == t.size() - 1 : t == 0;
    const auto at_next_step = [&](const Expr& value) {
      return scan.reverse ? select(t > 0, substituted(value, {{t.name(), t - 1}}), 0.0)
                          : select(t + 1 < t.size(), substituted(value, {{t.name(), t + 1}}), 0.0);
    };
    const Expr& term = node.operands[0];
    if (scan.exclusive) {
      descend(node.operands[1], select(is_first, gradient, 0), {});
      gradient = at_next_step(gradient);
    }
    const Expr before =
        named("_before", make_scan({scan.op, t, scan.reverse, true}, node.operands));
    std::optional<Expr> decay;
    if (node.operands.size() > 2) decay = node.operands[2];
    if (scan.op != Op::Add)
      decay =
          named("_keeps", select(scan.op == Op::Maximum ? term < before : before < term, 1.0, 0.0));
    const Expr total = named(
        "_adjoint", !decay ? cumsum(t, gradient, !scan.reverse)
                           : recurrence(t, uses_dim(*decay, t) ? at_next_step(*decay) : *decay,
                                        gradient, 0, !scan.reverse));
    descend(term, scan.op == Op::Add ? total : select(*decay == 0, total, 0), {});
    descend(node.operands[1], select(is_first, decay ? total * *decay : total, 0), {});
    if (node.operands.size() > 2) descend(node.operands[2], total * before, {});
  }

  bool is_active(const Expr& expr) const {
    const ExprNode& node = expr.node();
    const auto* map = node.as<Elementwise>();
    if (!is_float(node.type) ||
        (map && (map->op == Op::FloorDiv || map->op == Op::Floor || map->op == Op::Round)))
      return false;
    if (node.as<TensorRead>()) return active_.contains(node.as<TensorRead>()->tensor.name());
    return std::ranges::any_of(node.operands,
                               [&](const Expr& operand) { return is_active(operand); });
  }

  void descend(const Expr& expr, Expr gradient, const std::vector<Expr>& guards) {
    // A long chain is named, or its formulas would grow with the square of its length.
    constexpr int64_t kLongestFormula = 200;
    if (!is_active(expr)) return;
    const ExprNode& node = expr.node();
    if (const auto* read = node.as<TensorRead>())
      return found_.push_back({read->tensor, node.operands, loop_, guards, gradient});
    if (gradient.node().node_count > kLongestFormula) {
      const Expr body = guarded(guards, gradient);
      const std::vector<Dim> dims = free_dims(body);
      gradient = names_.define("d_" + func_.name() + "_part", dims, body).read(indices_of(dims));
    }
    const bool is_select = node.as<Elementwise>()->op == Op::Select;
    for (size_t at = is_select ? 1 : 0; at < node.operands.size(); ++at) {
      std::vector<Expr> inner = guards;
      if (is_select) inner.push_back(at == 1 ? node.operands[0] : ~node.operands[0]);
      descend(node.operands[at], operand_gradient(expr, at, gradient), inner);
    }
  }

  const Tensor& func_;
  const std::set<std::string>& active_;
  NameSource& names_;
  std::vector<Dim> loop_;
  std::vector<Contribution> found_;
};

}  // namespace

std::vector<Contribution> apply_chain_rule(const Tensor& func, const Expr& gradient,
                                           const std::set<std::string>& active, NameSource& names) {
  return ChainRule(func, active, names).run(gradient);
}

}  // namespace kintile
