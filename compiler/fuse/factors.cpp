#include "compiler/fuse/factors.h"

#include "compiler/analysis/affine.h"
#include "compiler/fuse/sizes.h"

namespace kintile {
namespace {

constexpr size_t kMostParts = 3;

std::string unprimed(const std::string& name) {
  return name.substr(0, name.find_last_not_of('\'') + 1);
}

}  // namespace

std::vector<Var> parts_of(const std::string& name, const IndexExpr& size, const Factors& factors) {
  const auto found = factors.find(unprimed(name));
  if (found == factors.end()) return {{name, name, usual_size(size), size}};
  std::vector<Var> parts;
  IndexExpr span = size;
  for (const IndexExpr& unit : found->second) {
    const IndexExpr extent = *exact_quotient(span, unit);
    parts.push_back({name + (parts.empty() ? ".outer" : ".middle"), name, usual_size(extent),
                     extent, span = unit});
  }
  parts.push_back({name + ".inner", name, usual_size(span), span});
  return parts;
}

bool add_factor(const Dag& graph, NodeId index, VarSet whole, Factors& factors) {
  if (graph[index].has_data || affine_of(graph, index)) return false;
  for (const NodeId id : graph.reachable({&index, 1})) {
    if (!graph.is_map(id, Op::FloorDiv) && !graph.is_map(id, Op::Mod)) continue;
    const std::optional<IndexExpr>& divisor = graph[graph[id].operands[1]].formula;
    const std::optional<Affine> value = affine_of(graph, graph[id].operands[0]);
    if (!value || !divisor || affine_of(graph, id)) continue;
    for (const auto& [at, factor] : value->terms) {
      const Var& var = graph.vars[at];
      const std::optional<IndexExpr> inner = exact_quotient(*divisor, factor);
      if (has(whole, at) || !inner || !inner->never_negative() || *inner == 1 ||
          !exact_quotient(var.extent, *inner))
        continue;
      std::vector<IndexExpr>& units = factors[unprimed(var.dim)];
      const IndexExpr unit = var.unit * *inner;
      if (units.size() + 1 == kMostParts || std::ranges::count(units, unit) > 0) continue;
      units.insert(std::ranges::find(units, var.unit), unit);
      return true;
    }
  }
  return false;
}

}  // namespace kintile
