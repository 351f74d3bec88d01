#include "compiler/analysis/masks.h"

#include <kintile/expr.h>

#include <cmath>

namespace kintile {
namespace {

bool on_indices(const Node& node) { return !node.has_data && !node.has_param; }

/// Builds conditions on indices, and if asked on stored data too, under which nodes are known to
/// have a value.
class Prover {
 public:
  Prover(Dag& graph, VarSet reduced, bool with_data)
      : graph_(graph), reduced_(reduced), with_data_(with_data) {}

  NodeId equals(NodeId id, double value) {
    const auto [known, added] = memo_.emplace(std::pair(id, value), kNone);
    if (added) known->second = derive(id, value);
    return known->second;
  }

 private:
  NodeId both(NodeId a, NodeId b) { return graph_.map(Op::And, {a, b}); }
  NodeId either(NodeId a, NodeId b) { return graph_.map(Op::Or, {a, b}); }

  NodeId derive(NodeId id, double value) {
    const Node node = graph_[id];
    if (node.is_known()) return graph_.boolean(graph_.is_constant(id, value));
    if (node.type == DType::Bool &&
        (on_indices(node) || (with_data_ && is_quick_to_test(graph_, id))))
      return value != 0 ? id : graph_.map(Op::Not, {id});
    const NodeId never = graph_.boolean(false);
    if (node.kind != Kind::Map) return never;
    const NodeId a = node.operands[0];
    const NodeId b = node.operands.back();
    switch (node.op) {
      case Op::Not: return equals(a, 1 - value);
      case Op::And:
      case Op::Or:
        return (node.op == Op::And) == (value != 0) ? both(equals(a, value), equals(b, value))
                                                    : either(equals(a, value), equals(b, value));
      case Op::Select: {
        const NodeId taken = equals(node.operands[1], value);
        const NodeId other = equals(b, value);
        if (graph_.is_constant(other, 1)) return either(equals(a, 0), taken);
        if (graph_.is_constant(taken, 1)) return either(equals(a, 1), other);
        return either(either(both(equals(a, 1), taken), both(equals(a, 0), other)),
                      both(taken, other));
      }
      case Op::Cast:
        return value == 0 || (std::isinf(value) && is_float(graph_[a].type)) ? equals(a, value)
                                                                             : never;
      case Op::Neg: return equals(a, -value);
      case Op::Exp: return value == 0 ? equals(a, -inf) : never;
      // A running shift is never infinite unless the result is NaN anyway. A shift that differs
      // from term to term, as in a gradient, meets only its own masked score.
      case Op::Sub:
        return std::isinf(value) && (graph_[b].is_running || (graph_[b].free & reduced_) != 0)
                   ? equals(a, value)
                   : never;
      case Op::Mul:
        if (value == 0) return either(equals(a, 0), equals(b, 0));
        return either(scaled(a, b, value), scaled(b, a, value));
      case Op::Div: return value == 0 ? equals(a, 0) : scaled(a, b, value);
      default: return never;
    }
  }

  /// An infinity stays as it is under a known, positive, finite scale.
  NodeId scaled(NodeId id, NodeId scale, double value) {
    const Node& node = graph_[scale];
    const bool keeps = std::isinf(value) && node.is_known() && node.value.real > 0 &&
                       std::isfinite(node.value.real);
    return keeps ? equals(id, value) : graph_.boolean(false);
  }

  Dag& graph_;
  VarSet reduced_;
  bool with_data_;
  std::map<std::pair<NodeId, double>, NodeId> memo_;
};

class Unmasker {
 public:
  Unmasker(Dag& graph, const std::function<bool(NodeId)>& is_operand)
      : graph_(graph), is_operand_(is_operand), when_(graph.boolean(true)) {}

  NodeId when() const { return when_; }

  /// `wanted` is the value that a condition has where nothing is masked.
  NodeId strip(NodeId id, std::optional<bool> wanted = {}) {
    const Node node = graph_[id];
    if (wanted && on_indices(node) && !node.is_uniform()) {
      when_ = graph_.map(Op::And, {when_, *wanted ? id : graph_.map(Op::Not, {id})});
      return graph_.boolean(*wanted);
    }
    if (node.kind != Kind::Map || node.is_uniform() || is_operand_(id)) return id;
    if (const auto known = memo_.find(id); known != memo_.end()) return known->second;
    std::vector<NodeId> operands;
    for (const NodeId operand : node.operands) {
      std::optional<bool> inner;
      if (node.op == Op::Select && operands.empty()) inner = mask_side(node);
      if (is_logic(node.op) && wanted) inner = *wanted != (node.op == Op::Not);
      operands.push_back(strip(operand, inner));
    }
    return memo_[id] = node.op == Op::Cast ? graph_.cast(node.type, operands[0])
                                           : graph_.map(node.op, operands);
  }

 private:
  /// A select is a mask if one branch is a constant.
  std::optional<bool> mask_side(const Node& select) const {
    if (graph_[select.operands[2]].is_uniform()) return true;
    if (graph_[select.operands[1]].is_uniform()) return false;
    return {};
  }

  Dag& graph_;
  const std::function<bool(NodeId)>& is_operand_;
  NodeId when_;
  std::map<NodeId, NodeId> memo_;
};

}  // namespace

bool is_quick_to_test(const Dag& graph, NodeId condition) {
  return std::ranges::none_of(graph.reachable({&condition, 1}), [&](NodeId id) {
    return graph[id].kind >= Kind::Reduce && !graph[id].in_block;
  });
}

NodeId fully_masked_where(Dag& graph, NodeId reduction, bool with_data) {
  const Node node = graph[reduction];
  if (node.in_block || (!is_float(node.type) && node.op != Op::Add)) return graph.boolean(false);
  return Prover(graph, node.bound, with_data)
      .equals(node.operands[0], identity_of(node.op, DType::F32).real);
}

std::optional<Unmasked> without_masks(Dag& graph, NodeId formula,
                                      const std::function<bool(NodeId)>& is_operand) {
  Unmasker unmasker(graph, is_operand);
  const NodeId stripped = unmasker.strip(formula);
  if (stripped == formula) return {};
  return Unmasked{unmasker.when(), stripped};
}

}  // namespace kintile
