#include "compiler/lower/fused_loop.h"

#include "compiler/lower/online.h"

namespace kintile {
namespace {

bool meet(const std::vector<NodeId>& a, const std::set<NodeId>& b) {
  return std::ranges::any_of(a, [&](NodeId id) { return b.contains(id); });
}

/// The data that a reduction reads anew in each block.
std::vector<NodeId> streamed_by(const Dag& graph, NodeId reduction) {
  std::vector<NodeId> nodes = graph.reachable({&reduction, 1});
  std::erase_if(nodes, [&](NodeId id) {
    return !graph[id].has_data || (graph[id].free & graph[reduction].bound) == 0;
  });
  return nodes;
}

class FusedLoopBuilder {
 public:
  explicit FusedLoopBuilder(const Dag& graph) : graph_(graph) {}

  /// Adds a reduction and its running statistics, unless that would break the loop.
  bool add(NodeId id) {
    std::set<NodeId> members = members_;
    std::set<NodeId> statistics = statistics_;
    members.insert(id);
    for (const NodeId statistic : statistics_of(graph_, id)) {
      members.insert(statistic);
      statistics.insert(statistic);
    }
    // Running statistics are updated once in the innermost loop that all members share.
    const VarSet shared = statistics.empty() ? 0 : graph_[*statistics.begin()].free;
    for (const NodeId member : members) {
      const VarSet vars = graph_[member].free;
      const bool fits = statistics.contains(member) ? vars == shared : is_subset(shared, vars);
      if (!members_.empty() && (!fits || meet(finished_before(graph_, member), members)))
        return false;
    }
    members_ = std::move(members);
    statistics_ = std::move(statistics);
    for (const NodeId node : streamed_by(graph_, id)) streamed_.insert(node);
    return true;
  }

  bool contains(NodeId id) const { return members_.contains(id); }
  bool shares_blocks(NodeId id) const { return meet(streamed_by(graph_, id), streamed_); }
  bool shares_statistic(NodeId id) const { return meet(statistics_of(graph_, id), members_); }

  FusedLoop fused() const {
    FusedLoop result;
    for (const NodeId id : members_)
      (statistics_.contains(id) ? result.statistics : result.others).push_back(id);
    // A row reduction can store its terms for a contraction that needs them too.
    std::ranges::stable_partition(result.others,
                                  [&](NodeId id) { return !graph_[id].contraction; });
    return result;
  }

 private:
  const Dag& graph_;
  std::set<NodeId> members_;
  std::set<NodeId> statistics_;
  std::set<NodeId> streamed_;
};

}  // namespace

bool fuse_backward(const Dag& graph, FusedLoop& fused, const std::set<NodeId>& waiting,
                   VarSet batch) {
  const auto is_plain = [&](NodeId id) {
    return graph[id].contraction && graph[id].rescale() == kNone;
  };
  if (!fused.statistics.empty() || !std::ranges::all_of(fused.others, is_plain)) return false;
  const NodeId first = fused.others[0];
  const auto space = [&](NodeId id) { return graph[id].free | graph[id].bound; };
  const std::vector<NodeId> streamed = streamed_by(graph, first);
  const size_t before = fused.others.size();
  for (const NodeId id : waiting) {
    const VarSet bound = graph[id].bound | graph[first].bound;
    const auto is_shared_product = [&](NodeId node) {
      return graph[node].contraction && is_subset(bound, graph[node].free) &&
             std::ranges::count(streamed, node) > 0;
    };
    const auto is_tied = [&](NodeId member) {
      return member == id || meet(finished_before(graph, id), {member}) ||
             meet(finished_before(graph, member), {id});
    };
    if (is_plain(id) && is_subset(bound, space(id) & space(first)) &&
        ((space(id) ^ space(first)) & batch) == 0 &&
        std::ranges::any_of(streamed_by(graph, id), is_shared_product) &&
        std::ranges::none_of(fused.others, is_tied)) {
      fused.others.push_back(id);
    }
  }
  return fused.others.size() > before;
}

FusedLoop fuse_reductions(const Dag& graph, NodeId wanted, const std::set<NodeId>& waiting,
                          VarSet closed) {
  FusedLoopBuilder builder(graph);
  builder.add(wanted);
  for (const NodeId id : waiting) {
    if (graph[id].bound != graph[wanted].bound || builder.contains(id)) continue;
    const bool in_reach = (graph[id].free & ~graph[wanted].free & closed) == 0;
    if (builder.shares_statistic(id) || (in_reach && builder.shares_blocks(id))) builder.add(id);
  }
  return builder.fused();
}

}  // namespace kintile
