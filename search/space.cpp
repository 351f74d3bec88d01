#include "search/space.h"

#include <cmath>

#include "compiler/analysis/masks.h"
#include "compiler/analysis/price.h"
#include "compiler/distribute/grid.h"
#include "dsl/arrays.h"

namespace kintile {
namespace {

/// Only the largest dims of each kind are distributed or reordered.
constexpr size_t kMostDims = 3;

template <typename T>
void add_once(std::vector<T>& list, T item) {
  if (std::ranges::count(list, item) == 0) list.push_back(std::move(item));
}

/// Divisors, powers of two, and a half.
std::set<int64_t> group_sizes(int64_t length) {
  std::set<int64_t> sizes{std::max<int64_t>(length / 2, 1)};
  for (int64_t size = 1; size <= length; ++size) {
    if (length % size == 0 || std::has_single_bit(static_cast<uint64_t>(size))) sizes.insert(size);
  }
  return sizes;
}

}  // namespace

StageSpace::StageSpace(const Pipeline& pipeline, const Stage& stage, const Target& target,
                       DType float_type, const Directives& placements)
    : pipeline_(pipeline),
      stage_(stage),
      target_(target),
      float_type_(float_type),
      live_(stage.graph.reachable(stage.roots())) {
  for (const Directive& directive : traits_.shared_memory ? Directives() : placements) {
    placed_[pipeline.find_tensor(directive.as<PlaceCall>()->tensor)] = *directive.as<PlaceCall>();
  }
  Dag scratch = stage.graph;
  const Box whole = stage.graph.whole_box();
  for (const NodeId id : live_) {
    const Node& node = stage.graph[id];
    if (node.kind != Kind::Reduce) continue;
    const NodeId fully_masked = fully_masked_where(scratch, id, traits_.shared_memory);
    const VarSet tied = scratch[fully_masked].free;
    if (2 * volume(whole, tied & node.free) >= volume(whole, tied & node.bound))
      cut_together_ |= tied;
  }
  // In a gradient, results share a product only in blocks of the dims that tell them apart.
  for (const StageOutput& output : stage.outputs) {
    if (traits_.large_accumulators)
      cut_together_ |= (output.vars() ^ stage.outputs[0].vars()) & stage.reduced;
  }
  const std::vector<Var>& vars = stage.graph.vars;
  for (int var = 0; var < std::ssize(vars); ++var) {
    const bool may_grow = traits_.grid_of_blocks && !has(stage.reduced, var);
    if (has(stage.whole, var) || (vars[var].size <= 1 && !may_grow)) continue;
    const bool is_batch = is_subset(vars_of({vars[var].dim}), stage.batch);
    add_once(has(stage.reduced, var) ? reduced_ : is_batch ? batch_ : kept_, vars[var].dim);
  }
}

VarSet StageSpace::vars_of(const Dims& dims) const {
  VarSet set = 0;
  for (int var = 0; var < std::ssize(stage_.graph.vars); ++var) {
    if (std::ranges::count(dims, stage_.graph.vars[var].dim) > 0) set |= bit(var);
  }
  return set & ~stage_.whole;
}

StageSpace::Dims StageSpace::largest(Dims dims) const {
  const Box whole = stage_.graph.whole_box();
  while (dims.size() > kMostDims) {
    dims.erase(std::ranges::min_element(
        dims, {}, [&](const std::string& dim) { return volume(whole, vars_of({dim})); }));
  }
  return dims;
}

std::vector<GroupCall> StageSpace::group_shapes(const GroupCall& call) const {
  if (traits_.grid_of_blocks) return {{call.rows.value_or(1), call.cols.value_or(1)}};
  const auto [mesh_rows, mesh_cols] = machine_.mesh;
  std::vector<GroupCall> shapes;
  for (const int64_t rows : call.rows ? std::set{*call.rows} : group_sizes(mesh_rows)) {
    for (const int64_t cols : call.cols ? std::set{*call.cols} : group_sizes(mesh_cols)) {
      const bool is_strip = rows == 1 || cols == 1 || rows == mesh_rows || cols == mesh_cols;
      if (call.rows || call.cols || is_strip || std::max(rows, cols) <= 2 * std::min(rows, cols))
        shapes.push_back({rows, cols});
    }
  }
  return shapes;
}

int64_t StageSpace::parts_along(Axis axis, const GroupCall& shape) const {
  const auto [known, added] = counts_.try_emplace({*shape.rows, *shape.cols});
  if (added)
    known->second =
        make_grid(target_, {.group_rows = *shape.rows, .group_cols = *shape.cols}).counts;
  return known->second[static_cast<size_t>(axis)];
}

/// Whether it spreads over groups, whether it spreads inside them, and whether tiles must reduce.
int StageSpace::family_of(const Directives& distribution) const {
  int family = 0;
  for (const Directive& directive : distribution) {
    const auto* call = directive.as<DistributeCall>();
    if (call)
      family |=
          (call->axis == Groups ? 1 : 2) | ((vars_of(call->dims) & stage_.reduced) != 0 ? 4 : 0);
  }
  return family;
}

std::vector<GroupCall> StageSpace::group_choices(const Directives& calls) const {
  // An axis that shares a reduction matters most, and groups that share nothing do not matter.
  const auto merit = [&](const GroupCall& shape) {
    int total = 0;
    for (const Directive& directive : calls) {
      const auto* call = directive.as<DistributeCall>();
      if (!call || parts_along(call->axis, shape) < 2) continue;
      total += (vars_of(call->dims) & stage_.reduced) != 0 ? 3 : call->axis != Groups ? 1 : 0;
    }
    return total;
  };
  const auto group = std::ranges::find_if(
      calls, [](const Directive& call) { return call.as<GroupCall>() != nullptr; });
  if (group == calls.end()) return {};
  std::vector<GroupCall> shapes = group_shapes(*group->as<GroupCall>());
  const int best = merit(std::ranges::max(shapes, {}, merit));
  std::erase_if(shapes, [&](const GroupCall& shape) { return merit(shape) < best; });
  return shapes;
}

Directives StageSpace::missing_loops(const Directives& calls, const Dims& dims) {
  Directives loops;
  for (const std::string& dim : dims) {
    const auto tiles_it = [&](const Directive& call) {
      return call.as<TileCall>() && call.as<TileCall>()->dim == dim;
    };
    if (std::ranges::none_of(calls, tiles_it)) loops.push_back({TileCall{dim, {}}});
  }
  return loops;
}

Directives StageSpace::with_batch_loops(const Directives& calls) const {
  const Dag& graph = stage_.graph;
  VarSet one_sided = 0;
  for (const NodeId id : live_) {
    if (!graph[id].contraction) continue;
    const std::vector<NodeId>& sides = graph[graph[id].operands[0]].operands;
    one_sided |= graph[sides[0]].free ^ graph[sides[1]].free;
  }
  Dims sharing = batch_;
  std::erase_if(sharing, [&](const std::string& dim) { return (vars_of({dim}) & one_sided) == 0; });
  return joined(missing_loops(calls, sharing), calls);
}

Directives StageSpace::with_all_loops(Directives calls) const {
  const Directives outer = missing_loops(calls, kept_);
  const Directives inner = missing_loops(calls, reduced_);
  const auto is_loop = [](const Directive& call) {
    return !call.is_derived() && (call.as<TileCall>() || call.as<RotateCall>());
  };
  calls.insert(std::ranges::find_if(calls, is_loop), outer.begin(), outer.end());
  return joined(calls, inner);
}

std::vector<StageSpace::Dims> StageSpace::over_groups() const {
  std::vector<Dims> choices;
  add_once(choices, batch_);
  for (const std::string& dim : largest(kept_)) {
    add_once(choices, joined(batch_, {dim}));
    add_once(choices, {dim});
  }
  add_once(choices, joined(batch_, kept_));
  for (const std::string& dim : largest(reduced_)) {
    add_once(choices, joined(batch_, {dim}));
    add_once(choices, {dim});
  }
  std::erase(choices, Dims{});
  return choices;
}

std::vector<Directives> StageSpace::within_group(int64_t rows, int64_t cols) const {
  if (rows * cols == 1) return {{}};
  std::vector<Dims> choices;
  for (const std::string& dim : joined(largest(kept_), largest(reduced_))) choices.push_back({dim});
  if (!batch_.empty()) choices.push_back(batch_);
  std::vector<Directives> options;
  if (!placed_.empty() && !batch_.empty() && !kept_.empty())
    options.push_back({{DistributeCall{joined(batch_, {kept_[0]}), Tiles}}});
  for (const Dims& first : choices) {
    options.push_back({{DistributeCall{first, Tiles}}});
    for (const Dims& second : choices) {
      if (rows > 1 && cols > 1 && first != second)
        options.push_back({{DistributeCall{first, Rows}}, {DistributeCall{second, Cols}}});
    }
  }
  return options;
}

/// Every kept dim is on the grid. A reduced one may be too, which splits its reductions.
std::vector<Directives> StageSpace::grids() const {
  const Dims kept = joined(batch_, kept_);
  std::vector<Directives> options{kept.empty() ? Directives{}
                                               : Directives{{DistributeCall{kept, Groups}}}};
  for (const std::string& dim : largest(reduced_))
    options.push_back({{DistributeCall{joined(kept, {dim}), Groups}}});
  return options;
}

std::optional<Directives> StageSpace::dealt_cyclically(Directives calls) const {
  // Cores and ranks trim their blocks, or have few parts, so runs of equal work serve them well.
  if (!traits_.exact_rates || traits_.has_caches) return {};
  DistributeCall* found = nullptr;
  for (Directive& directive : calls) {
    auto* call = std::get_if<DistributeCall>(&directive.call);
    const VarSet vars = call ? vars_of(call->dims) : 0;
    if ((vars & cut_together_ & stage_.reduced) != 0) return {};
    if ((vars & cut_together_) != 0 && !found) found = call;
  }
  if (!found) return {};
  found->cyclic = true;
  return calls;
}

std::vector<Directives> StageSpace::distributions() const {
  if (traits_.grid_of_blocks) return grids();
  std::vector<std::pair<double, Directives>> ranked, dealt;
  const auto add = [&](Directives calls) {
    if (const std::optional<Directives> cyclic = dealt_cyclically(calls))
      dealt.emplace_back(rough_cycles(*cyclic), *cyclic);
    ranked.emplace_back(rough_cycles(calls), std::move(calls));
  };
  const std::vector<Dims> over_all_groups = over_groups();
  const GroupCall whole{machine_.mesh.rows, machine_.mesh.cols};
  // The caller's tensors lie on the whole mesh, and smaller groups would move them. A graph's
  // shards stay where they are.
  const auto is_callers = [&](const auto& entry) {
    return entry.first != kNone && pipeline_.tensors[entry.first].role != Role::Temporary &&
           pipeline_.tensors[entry.first].shards.empty();
  };
  const bool is_pinned = std::ranges::any_of(placed_, is_callers);
  for (const GroupCall& shape : is_pinned ? std::vector{whole} : group_shapes({})) {
    const bool is_whole = *shape.rows == machine_.mesh.rows && *shape.cols == machine_.mesh.cols;
    const bool is_alone = parts_along(Groups, shape) == 1;
    for (const Directives& inside : within_group(*shape.rows, *shape.cols)) {
      const Directives group = is_whole ? Directives{} : Directives{{shape}};
      // Tiles that share memory share no loads, so one axis needs only one spelling.
      if (!inside.empty() && (!traits_.shared_memory || inside.size() > 1))
        add(joined(group, inside));
      for (const Dims& dims : is_alone ? std::vector<Dims>() : over_all_groups) {
        add(joined(joined(group, {{DistributeCall{dims, Groups}}}), inside));
      }
    }
  }
  std::ranges::stable_sort(ranked, {}, &std::pair<double, Directives>::first);
  std::vector<Directives> firsts;
  std::vector<Directives> others;
  std::vector<Directives> twins;
  std::set<int> families;
  std::map<double, int> alike;
  for (auto& [cycles, calls] : ranked) {
    constexpr double kWithinReach = 2;
    const bool leads =
        families.insert(family_of(calls)).second && cycles <= kWithinReach * ranked[0].first;
    // Those with one count are mostly one distribution, spelt in several ways.
    constexpr int kMostAlike = 2;
    const bool is_twin = ++alike[cycles] > kMostAlike;
    (leads ? firsts : is_twin ? twins : others).push_back(std::move(calls));
  }
  // The rough count cannot set cyclic parts against runs, so the best of each family gets an early
  // turn, and a few more a later one.
  constexpr size_t kMostDealt = 10;
  std::ranges::stable_sort(dealt, {}, &std::pair<double, Directives>::first);
  dealt.erase(std::ranges::unique(dealt, {}, &std::pair<double, Directives>::first).begin(),
              dealt.end());
  const auto insert_at = [](std::vector<Directives>& list, size_t at, const Directives& calls) {
    list.insert(list.begin() + static_cast<std::ptrdiff_t>(std::min(at, list.size())), calls);
  };
  families.clear();
  for (size_t at = 0; at < dealt.size(); ++at) {
    if (families.insert(family_of(dealt[at].second)).second) {
      insert_at(firsts, 2 * families.size() - 1, dealt[at].second);
    } else if (at < kMostDealt) {
      insert_at(others, 3 * at, dealt[at].second);
    }
  }
  // A single tile is the best for a small problem, and the best at saying why nothing fits.
  if (!is_pinned || ranked.empty())
    firsts.insert(firsts.begin(), {{is_pinned ? whole : GroupCall{1, 1}}});
  return joined(joined(std::move(firsts), others), twins);
}

std::optional<StageSpace::Dims> StageSpace::order_for_tables() const {
  VarSet picking = 0;
  for (const NodeId id : live_) {
    const Node& node = stage_.graph[id];
    for (const NodeId index : node.kind == Kind::Gather ? node.operands : std::vector<NodeId>())
      picking |= stage_.graph[index].has_data ? stage_.graph[index].free & ~stage_.reduced : 0;
  }
  if (picking == 0 || reduced_.empty() || !traits_.copies_on_tile) return {};
  Dims order = joined(joined(batch_, kept_), reduced_);
  std::ranges::stable_partition(
      order, [&](const std::string& dim) { return (vars_of({dim}) & picking) == 0; });
  return order;
}

std::vector<Directives> StageSpace::first_orders() const {
  std::vector<Directives> firsts{orders()[0]};
  if (const std::optional<Dims> order = order_for_tables())
    firsts.push_back(missing_loops({}, *order));
  return firsts;
}

std::vector<Directives> StageSpace::orders() const {
  std::vector<Dims> orders;
  const Dims movable = traits_.grid_of_blocks ? Dims() : largest(kept_);
  for (const std::string& first : joined({""}, movable)) {
    for (const std::string& sunk : joined({""}, reduced_.empty() ? Dims() : movable)) {
      Dims kept = kept_;
      std::ranges::stable_partition(kept, [&](const std::string& dim) { return dim == first; });
      Dims reduced = reduced_;
      if (std::erase(kept, sunk) > 0) reduced.insert(reduced.begin() + 1, sunk);
      add_once(orders, joined(joined(batch_, kept), reduced));
    }
  }
  // In a gradient each result keeps a dim that another reduces. The outer one's accumulator stays
  // small, and the order decides whether the results can share a product.
  VarSet results = 0;
  for (const StageOutput& output : stage_.outputs) results |= output.vars();
  for (const std::string& first : largest(reduced_)) {
    if ((vars_of({first}) & results) == 0) continue;
    Dims reduced = reduced_;
    std::ranges::stable_partition(reduced, [&](const std::string& dim) { return dim == first; });
    add_once(orders, joined(joined(batch_, kept_), reduced));
  }
  if (const std::optional<Dims> order = order_for_tables()) add_once(orders, *order);
  // A program pipelines only its innermost loop, which should therefore be the longest.
  if (traits_.grid_of_blocks) {
    Dims reduced = reduced_;
    const Box whole = stage_.graph.whole_box();
    std::ranges::stable_sort(reduced, {},
                             [&](const std::string& dim) { return volume(whole, vars_of({dim})); });
    add_once(orders, joined(joined(batch_, kept_), reduced));
  }
  std::vector<Directives> result;
  for (const Dims& order : orders) {
    result.emplace_back();
    for (const std::string& dim : order) result.back().push_back({TileCall{dim, {}}});
  }
  return result;
}

std::vector<Directive> StageSpace::rotations(const Directives& distribution) const {
  std::vector<Axis> axes;
  for (const Directive& directive : distribution) {
    const auto* call = directive.as<DistributeCall>();
    if (!call || call->axis == Groups || (vars_of(call->dims) & stage_.reduced) != 0) continue;
    axes.push_back(call->axis);
  }
  std::vector<Directive> calls;
  if (axes.empty() || traits_.shared_memory) return calls;
  for (const std::string& dim : largest(reduced_)) calls.push_back({RotateCall{dim, axes}});
  return calls;
}

Directives StageSpace::fetches(int64_t buffers) const {
  std::set<int> read;
  for (const NodeId id : live_) {
    if (stage_.graph[id].kind == Kind::Read) read.insert(stage_.graph[id].ref);
  }
  Directives calls;
  for (const int tensor : read)
    calls.push_back({FetchCall{pipeline_.tensors[tensor].name, {}, buffers}});
  return calls;
}

std::vector<Directives> StageSpace::bufferings() const {
  if (traits_.grid_of_blocks && !reduced_.empty()) return {fetches(2), fetches(3), fetches(4)};
  if (traits_.shared_memory || stage_.outputs.empty()) return {};
  const Directives result{{FetchCall{pipeline_.tensors[stage_.outputs[0].tensor].name, {}, 2}}};
  const Directives single = fetches(1);
  std::vector<Directives> options{result, fetches(3), single};
  for (const Directive& one : single) {
    if (single.size() > 1 && single.size() <= 4) options.push_back({one});
  }
  options.push_back(joined(result, fetches(3)));
  return options;
}

bool StageSpace::is_local(const PlaceCall& place, const Directives& distribution) {
  return std::ranges::all_of(place.axes, [&](const auto& entry) {
    return std::ranges::any_of(distribution, [&](const Directive& directive) {
      const auto* call = directive.as<DistributeCall>();
      return call && call->axis == entry.second && call->dims == Dims{entry.first};
    });
  });
}

double StageSpace::rough_cycles(const Directives& distribution) const {
  const Dag& graph = stage_.graph;
  std::array<double, kMaxVars> extents{};  // Of one tile.
  std::array<double, kMaxVars> in_group{};
  for (size_t var = 0; var < graph.vars.size(); ++var)
    extents[var] = static_cast<double>(graph.vars[var].size);
  in_group.fill(1);
  GroupCall shape{kWhole, kWhole};
  double tiles = 1;
  VarSet dealt = 0;
  for (const Directive& directive : distribution) {
    if (const auto* group = directive.as<GroupCall>()) {
      shape = *group;
      continue;
    }
    const DistributeCall& call = *directive.as<DistributeCall>();
    auto parts = static_cast<double>(parts_along(call.axis, shape));
    const VarSet vars = vars_of(call.dims);
    for (const int var : Members{vars}) {
      const double taken = std::min(parts, extents[var]);
      const bool is_last = (vars >> var) == 1;
      extents[var] =
          is_last && taken == parts ? std::ceil(extents[var] / taken) : extents[var] / taken;
      if (call.axis != Groups) in_group[var] *= taken;
      dealt |= call.cyclic ? bit(var) : 0;
      tiles *= taken;
      parts /= taken;
    }
  }

  const ContractionRate rate = contraction_rate(machine_, float_type_);
  const double block = std::sqrt(static_cast<double>(machine_.sram_bytes) / 16);
  const auto share = [&](VarSet vars, double grain = 1) {
    double elements = 1;
    for (const int var : Members{vars})
      elements *= has(stage_.batch, var) ? extents[var] : std::ceil(extents[var] / grain) * grain;
    return elements;
  };
  const VarSet all = vars_of(joined(joined(batch_, kept_), reduced_));
  double matrix = 0, vector = 0, port = 0, dram = 0, reducing = 0;
  for (const NodeId id : live_) {
    const Node& node = graph[id];
    if (node.contraction)
      matrix += 2 *
                share(node.free | node.bound, static_cast<double>(std::min(rate.rows, rate.cols))) /
                rate.flops_per_cycle;
    if (node.kind == Kind::Map && node.has_data && node.op != Op::Mul)
      vector += vector_cycles(machine_, share(node.free) * op_cost(machine_, node.op));
    if (node.kind == Kind::Reduce) {
      double group = 1;
      for (const int var : Members{node.bound})
        group *= static_cast<double>(graph.vars[var].size) / extents[var];
      const double levels =
          machine_.network.reduction ? std::min(group - 1, 1.0) : std::log2(group);
      reducing += levels * (4 * share(node.free) / machine_.network.port.bytes_per_cycle +
                            machine_.network.port.latency_cycles);
    }
    if (node.kind != Kind::Read && node.kind != Kind::Gather) continue;
    double bytes =
        share(node.free) * static_cast<double>(element_bytes(pipeline_.tensors[node.ref].type));
    double sharing = 1;
    // A table that is kept on the tile is read once, however often its rows are picked.
    const StoredTensor& tensor = pipeline_.tensors[node.ref];
    if (node.kind == Kind::Gather && traits_.copies_on_tile) {
      bytes *= std::min(
          static_cast<double>(element_count(tensor.shape)) / volume(graph.whole_box(), node.free),
          1.0);
    }
    for (const int var : Members{all & ~node.free}) {
      if (!has(stage_.reduced, var)) bytes *= std::ceil(extents[var] / block);
      if (!traits_.shared_memory) sharing *= in_group[var];
    }
    const auto place = placed_.find(node.ref);
    if (place != placed_.end() && is_local(place->second, distribution)) continue;
    port += bytes / machine_.network.port.bytes_per_cycle;
    if (place == placed_.end()) dram += bytes * tiles / sharing / dram_bytes_per_cycle(machine_);
  }
  // A mask hides about half. That saves little if its reduction is cut, or if tiles that see
  // different blocks share their loads.
  const auto is_uneven = [&](int var) {
    return has(stage_.reduced, var)
               ? extents[var] < static_cast<double>(graph.vars[var].size)
               : in_group[var] > 1 && !traits_.shared_memory && !has(dealt, var);
  };
  bool uneven = false;
  for (const int var : Members{cut_together_}) uneven |= is_uneven(var);
  // Dealt blocks differ less, but the more tiles share them, the longer most wait for the last.
  for (const int var : Members{cut_together_ & dealt}) {
    const double waiting = 1 + std::min(in_group[var] / 20, 1.0);
    matrix *= waiting;
    vector *= waiting;
  }
  if (uneven) matrix *= 2;
  constexpr double kTieBreak = 0.05;
  return std::max({matrix, vector, port, dram}) + reducing +
         kTieBreak * (matrix + vector + port + dram);
}

}  // namespace kintile
