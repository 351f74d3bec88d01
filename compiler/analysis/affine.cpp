#include "compiler/analysis/affine.h"

#include <array>

#include "compiler/analysis/intervals.h"

namespace kintile {
namespace {

/// With this, and sizes below 2^40, no product in an affine form overflows.
constexpr double kLargestReach = 0x1p58;

/// The quotient and remainder, if both are affine.
std::optional<std::array<Affine, 2>> divide(const Dag& graph, const Affine& value,
                                            const IndexExpr& divisor) {
  if (divisor == 0 || !divisor.never_negative()) return {};
  Affine quotient;
  Affine remainder{{}, value.constant};
  for (const Affine::Term& term : value.terms) {
    if (const std::optional<IndexExpr> part = exact_quotient(term.factor, divisor)) {
      quotient.terms.push_back({term.var, *part});
    } else {
      remainder.terms.push_back(term);
    }
  }
  quotient.constant = floor_div(remainder.over(graph.open_box()).begin, divisor);
  remainder.constant = remainder.constant - quotient.constant * divisor;
  if (!always_within(graph, remainder, divisor)) return {};
  return std::array{quotient, remainder};
}

/// `a + scale * b`, unless its values could overflow.
std::optional<Affine> checked_sum(const Dag& graph, const Affine& a, const Affine& b,
                                  const IndexExpr& scale) {
  const auto magnitude = [](const IndexExpr& expr) {
    return std::abs(static_cast<double>(expr.value()));
  };
  const auto reach = [&](const Affine& form) {
    double sum = magnitude(form.constant);
    for (const auto& [at, factor] : form.terms) {
      const Var& var = graph.vars[at];
      // A factor that is a size is a stride of some array, and so is small beside its variable.
      const bool may_be_huge =
          !var.extent.is_constant() && factor.is_constant() && scale.is_constant();
      sum += magnitude(factor) * static_cast<double>((may_be_huge ? kMaxDimSize : var.size) + 1);
    }
    return sum;
  };
  if (reach(a) + magnitude(scale) * reach(b) > kLargestReach) return {};
  return a.plus(b, scale);
}

}  // namespace

std::optional<Affine> affine_of(const Dag& graph, NodeId id) {
  const Node& node = graph[id];
  if (is_float(node.type) || node.has_data || node.has_param) return {};
  if (node.is_uniform())
    return node.formula ? checked_sum(graph, {{}, *node.formula}, {}, 0) : std::nullopt;
  if (node.kind == Kind::Index) return Affine::of(node.ref);
  if (node.tree_size > kLargestTree || arity(node.op) > 2) return {};
  const std::optional<Affine> a = affine_of(graph, node.operands[0]);
  if (a && node.op == Op::Neg) return checked_sum(graph, {}, *a, -1);
  if (!a || arity(node.op) != 2) return {};
  const std::optional<Affine> b = affine_of(graph, node.operands[1]);
  if (!b) return {};
  if (node.op == Op::Add || node.op == Op::Sub)
    return checked_sum(graph, *a, *b, node.op == Op::Add ? 1 : -1);
  if (node.op == Op::Mul && a->terms.empty()) return checked_sum(graph, {}, *b, a->constant);
  if (!b->terms.empty()) return {};
  if (node.op == Op::Mul) return checked_sum(graph, {}, *a, b->constant);
  if (node.op != Op::FloorDiv && node.op != Op::Mod) return {};
  const auto parts = divide(graph, *a, b->constant);
  if (!parts) return {};
  return (*parts)[node.op == Op::Mod ? 1 : 0];
}

}  // namespace kintile
