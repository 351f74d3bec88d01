#include "compiler/lower/blocks.h"
#include "compiler/analysis/integers.h"
#include "compiler/analysis/scatter.h"

namespace kintile {
namespace {

constexpr NodeId kSeveral = -2;
/// Keeps a kernel quick to compile, and its operands few.
constexpr int kMostNodesInKernel = 96;
/// Index arithmetic up to this size is cheaper to repeat than to store.
constexpr int kLargestRepeatedIndex = 48;

/// One simple operation on values that are in buffers anyway.
bool is_cheap(const Dag& graph, const Node& node) {
  return !is_transcendental(node.op) && std::ranges::all_of(node.operands, [&](NodeId id) {
    return graph[id].kind == Kind::Read || graph[id].free != node.free;
  });
}

/// True for a side that is unpacked, scaled or masked from stored data, is the larger of the two,
/// and meets no more rows of the other than one register block holds.
bool is_worth_inlining(const Dag& graph, const Node& contraction, NodeId side) {
  constexpr double kMostRows = 6;
  const Box whole = graph.whole_box();
  const double reuse = volume(whole, contraction.free & ~graph[side].free);
  const auto is_light = [&](NodeId id) {
    const Node& node = graph[id];
    return node.free != graph[side].free ||
           (node.kind == Kind::Map ? !is_transcendental(node.op) : node.kind < Kind::Map);
  };
  return graph[side].kind == Kind::Map && reuse <= kMostRows &&
         reuse * reuse < volume(whole, contraction.free) &&
         std::ranges::all_of(graph.reachable({&side, 1}), is_light);
}

}  // namespace

BlockCuts cut_into_blocks(const Dag& graph, std::span<const NodeId> roots, bool inlines_sides) {
  const auto count = static_cast<size_t>(graph.size());
  BlockCuts cuts{std::vector<bool>(count), std::vector<std::vector<NodeId>>(count),
                 std::vector<bool>(count)};
  std::vector<NodeId> reader(count, kNone);  // The root of the kernel that reads each node.
  std::vector<bool> broadcast(count);        // A user has more variables than it has.
  std::vector<bool> inlined(count);
  std::vector<int> kernel_size(count);
  for (const NodeId root : roots) reader[root] = kSeveral;

  const std::vector<NodeId> live = graph.reachable(roots);
  for (auto at = live.rbegin(); at != live.rend(); ++at) {
    const NodeId id = *at;
    const Node& node = graph[id];
    const bool shared = reader[id] == kSeveral;
    cuts.one_reader[id] = !shared;
    if (node.kind != Kind::Map) {
      cuts.buffered[id] = node.has_data;
    } else if (!node.is_uniform()) {
      const bool costly =
          without_widening(graph, id) == id &&
          (node.has_data || is_transcendental(node.op) || node.tree_size > kLargestRepeatedIndex);
      const bool is_product_of_contraction = std::ranges::any_of(cuts.users[id], [&](NodeId user) {
        return graph[user].contraction && graph[user].operands[0] == id;
      });
      const bool full = !shared && ++kernel_size[reader[id]] > kMostNodesInKernel;
      cuts.buffered[id] =
          cuts.buffered[id] ||
          (!is_product_of_contraction && costly &&
           ((broadcast[id] && !inlined[id]) || full || (shared && !is_cheap(graph, node))));
    }
    if (node.kind == Kind::Running || node.kind == Kind::Previous) {
      reader[node.operands[0]] = kSeveral;
      continue;
    }
    const NodeId kernel = cuts.buffered[id] ? id : reader[id];
    for (const NodeId operand : node.operands) {
      if (std::ranges::count(cuts.users[operand], id) == 0) cuts.users[operand].push_back(id);
      reader[operand] = reader[operand] == kNone || reader[operand] == kernel ? kernel : kSeveral;
      if (graph[operand].free != (node.free | node.bound)) broadcast[operand] = true;
    }
    if (const std::optional<Scatter> scatter = as_scatter(graph, id)) {
      cuts.buffered[scatter->index] = true;
      cuts.buffered[scatter->term] = true;
    }
    if (node.contraction) {
      for (const NodeId side : graph[node.operands[0]].operands) {
        inlined[side] = inlines_sides && is_worth_inlining(graph, node, side);
        if (!inlined[side]) cuts.buffered[side] = true;
      }
    }
    if (node.rank() != kNone) cuts.buffered[node.operands[0]] = true;
  }
  // What reads an accumulator belongs to one reduction, however many share the formula.
  std::vector<bool> reads_accumulator(count);
  for (const NodeId id : live) {
    const Node& node = graph[id];
    reads_accumulator[id] =
        node.kind == Kind::Accumulator ||
        (node.kind == Kind::Map &&
         std::ranges::any_of(node.operands, [&](NodeId from) { return reads_accumulator[from]; }));
    if (!reads_accumulator[id] || node.kind != Kind::Map) continue;
    cuts.buffered[id] = false;
    for (const NodeId operand : node.operands) {
      if (!reads_accumulator[operand]) cuts.buffered[operand] = true;
    }
  }
  return cuts;
}

}  // namespace kintile
