#include "compiler/lower/formulas.h"

namespace kintile {

Formulas::Formulas(Dag& graph, const EmitInput& input, const LoopTree& tree,
                   std::vector<NodeId> roots)
    : graph_(graph), input_(input), tree_(tree), roots_(std::move(roots)) {
  std::vector<NodeId> computed = roots_;
  for (const NodeId id : graph.reachable(roots_)) {
    const std::optional<BlockTest> test = is_cut(id) ? block_test_of(graph, id) : std::nullopt;
    if (test) computed.push_back(tests_.emplace(id, *test).first->second.count);
  }
  cuts_ = cut_into_blocks(graph, computed, input.traits.has_caches && !input.has_matrix_engine());
}

bool Formulas::is_cut(NodeId id) const {
  return !graph_[id].in_block &&
         (graph_[id].bound & (input_.nest.looped | input_.nest.distributed)) != 0;
}

const BlockTest* Formulas::test_of(NodeId reduction) const {
  const auto found = tests_.find(reduction);
  return found == tests_.end() ? nullptr : &found->second;
}

std::vector<NodeId> Formulas::leaves_of(const std::vector<NodeId>& formulas, NodeId inlined) const {
  std::set<NodeId> seen;
  std::vector<NodeId> leaves;
  for (std::vector<NodeId> open = formulas; !open.empty();) {
    const NodeId id = open.back();
    open.pop_back();
    if (id == kNone || !seen.insert(id).second || graph_[id].is_uniform()) continue;
    if (id != inlined && has_buffer(id)) {
      leaves.push_back(id);
    } else {
      open.insert(open.end(), graph_[id].operands.begin(), graph_[id].operands.end());
    }
  }
  // The widest cut reduction goes first, as its loop takes the others along. Then the narrowest
  // values do, as a row reduction can store its terms on the way.
  const auto order = [&](NodeId id) {
    const int rank = std::popcount(graph_[id].free);
    return std::tuple(!is_cut(id), is_cut(id) ? -rank : rank, id);
  };
  std::ranges::sort(leaves, {}, order);
  return leaves;
}

NodeId Formulas::fusable_contraction(NodeId map, int scope) const {
  if (input_.has_matrix_engine() || graph_[map].kind != Kind::Map) return kNone;
  for (const NodeId leaf : leaves_of({map}, map)) {
    const Node& node = graph_[leaf];
    if (node.contraction && !is_cut(leaf) && std::has_single_bit(node.bound) &&
        node.free == graph_[map].free && cuts_.one_reader[leaf] &&
        tree_.find(leaf, scope) == kNone) {
      return leaf;
    }
  }
  return kNone;
}

/// A long loop overlaps the steps of such a formula better than a contraction's epilogue can.
bool Formulas::is_heavy(NodeId id) const {
  Compute formula;
  for (const NodeId leaf : leaves_of({id}, id)) formula.operands.emplace_back(leaf, kNone);
  return std::ranges::any_of(formula_nodes(graph_, formula, id), [&](NodeId node) {
    return graph_[node].kind == Kind::Map && is_transcendental(graph_[node].op) &&
           graph_[node].op != Op::Div && !graph_[node].is_uniform() && !formula.has_operand(node);
  });
}

NodeId Formulas::term_to_keep(NodeId reduction, int scope) const {
  const Node& node = graph_[reduction];
  const NodeId term = node.operands[0];
  if (node.contraction || node.in_block || graph_[term].kind != Kind::Map || !has_buffer(term) ||
      graph_[term].free != (node.free | node.bound) || tree_.find(term, scope) != kNone ||
      (fusable_contraction(term, scope) != kNone && !is_heavy(term))) {
    return kNone;
  }
  const std::vector<NodeId>& users = cuts_.users[term];
  const NodeId other = users[users[0] == reduction ? users.size() - 1 : 0];
  const bool only_rounded = users.size() == 2 && graph_.is_map(other, Op::Cast) &&
                            is_float(graph_[other].type) && is_float(graph_[term].type) &&
                            has_buffer(other) && std::ranges::count(roots_, term) == 0;
  return only_rounded && tree_.find(other, scope) == kNone ? other : term;
}

/// A matrix engine cannot rescale its own accumulator. Nor can the kernel of a reduction over
/// several variables: it is called many times for one block, and the rescale is due only once.
bool Formulas::rescales_apart(NodeId reduction) const {
  const Node& node = graph_[reduction];
  return (node.contraction && input_.has_matrix_engine()) || !std::has_single_bit(node.bound);
}

}  // namespace kintile
