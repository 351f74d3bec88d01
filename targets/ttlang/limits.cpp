#include "targets/ttlang/limits.h"

#include <numeric>

#include "compiler/analysis/scatter.h"

namespace kintile::ttlang {
namespace {

bool fits_tiles(const Dag& graph, std::span<const NodeId> live, const Stage& stage, VarSet vars) {
  const auto is_matrix = [&](VarSet set) { return std::popcount(set & vars) <= 2; };
  std::set<NodeId> products;
  for (const NodeId id : live) {
    const Node& node = graph[id];
    if (!node.contraction) continue;
    const std::vector<NodeId>& sides = graph[node.operands[0]].operands;
    if (is_matrix_product(graph[sides[0]].free, graph[sides[1]].free, node.bound, vars))
      products.insert({id, node.operands[0]});
  }
  return std::ranges::all_of(live,
                             [&](NodeId id) {
                               return products.contains(id) ||
                                      is_matrix(graph[id].free | graph[id].bound);
                             }) &&
         std::ranges::all_of(stage.outputs, is_matrix, &StageOutput::vars);
}

std::optional<Refusal> check_node(const Dag& graph, NodeId id) {
  const Node& node = graph[id];
  const auto label = graph.labels.find(id);
  const std::string place =
      label == graph.labels.end() ? "" : fmt::format(", as '{}' does", label->second.name);
  if (node.kind == Kind::Gather)
    return cannot("read a tensor at indices that are data or not affine (a gather){}", place);
  if (node.kind == Kind::Scan) return cannot("run a scan or a recurrence{}", place);
  if (as_scatter(graph, id)) return cannot("add at indices that are data (a scatter){}", place);
  if (node.kind == Kind::Map && node.op == Op::Hash) return cannot("draw random numbers");
  if (node.kind == Kind::Map && node.op == Op::ToKey)
    return cannot("find an argmax, an argmin or a top");
  const Box whole = graph.whole_box();
  for (const Affine& form : node.index) {
    if (volume(whole, form.vars()) > static_cast<double>(form.over(whole).size()))
      return cannot("read overlapping windows, as a convolution does");
  }
  return {};
}

}  // namespace

bool is_matrix_product(VarSet left, VarSet right, VarSet reduced, VarSet tile_vars) {
  return std::has_single_bit(reduced & tile_vars) &&
         (left & right & tile_vars) == (reduced & tile_vars) && ((left ^ right) & tile_vars) != 0 &&
         std::popcount(left & tile_vars) <= 2 && std::popcount(right & tile_vars) <= 2;
}

std::optional<Refusal> find_unsupported(const Stage& stage) {
  const Dag& graph = stage.graph;
  for (const Var& var : graph.vars) {
    if (var.size == 0) return cannot("run with an empty dim, and '{}' has size 0", var.dim);
  }
  if (stage.outputs.empty()) return cannot("store an empty result");
  const std::vector<NodeId> live = graph.reachable(stage.roots());
  for (const NodeId id : live) {
    if (std::optional<Refusal> refusal = check_node(graph, id)) return refusal;
  }
  for (const NodeId id : live) {
    const DType type = graph[id].type;
    if (graph[id].has_data && type != DType::F32 && type != DType::BF16 && type != DType::Bool)
      return cannot("compute with {} data; the chip has f32, bf16 and bool", to_string(type));
  }
  return {};
}

VarSet choose_tile_vars(const Stage& stage) {
  const Dag& graph = stage.graph;
  std::vector<int> order(graph.vars.size());
  std::iota(order.rbegin(), order.rend(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](int var) { return graph.vars[var].size; });
  const std::vector<NodeId> live = graph.reachable(stage.roots());
  VarSet chosen = 0;
  for (const int var : order) {
    if (graph.vars[var].size > 1 && !has(stage.batch, var) &&
        fits_tiles(graph, live, stage, chosen | bit(var)))
      chosen |= bit(var);
  }
  return chosen;
}

}  // namespace kintile::ttlang
