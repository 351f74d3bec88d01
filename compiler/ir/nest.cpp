#include "compiler/ir/nest.h"

#include "dsl/arrays.h"
#include "dsl/nodes.h"

namespace kintile {
namespace {

/// A block of a factored dim is some of an inner part, or whole inner parts.
int64_t loop_size(const Dag& graph, int var, int64_t size) {
  return size < kWhole
             ? std::max<int64_t>(size / std::max<int64_t>(graph.vars[var].unit.value(), 1), 1)
             : size;
}

class Resolver {
 public:
  Resolver(const Pipeline& pipeline, const Stage& stage, Nest& nest)
      : pipeline_(pipeline), stage_(stage), nest_(nest) {}

  std::optional<Refusal> run() {
    for (at_ = 0; at_ < static_cast<int>(nest_.directives.size()); ++at_) {
      std::visit(*this, nest_.directives[at_].call);
    }
    std::vector<Loop> batch;
    for (const int var : Members{stage_.batch & ~nest_.looped}) batch.push_back({var, 1});
    nest_.loops.insert(nest_.loops.begin(), batch.begin(), batch.end());
    nest_.looped |= stage_.batch;
    std::ranges::stable_partition(nest_.spreads,
                                  [](const Spread& spread) { return spread.axis == Groups; });
    for (const Spread& spread : nest_.spreads) mark_block_cyclic(spread);
    return refusal_;
  }

  void operator()(const GroupCall& call) {
    nest_.group_rows = call.rows.value_or(kWhole);
    nest_.group_cols = call.cols.value_or(kWhole);
  }

  void operator()(const DistributeCall& call) {
    Spread spread{{}, call.axis, call.cyclic, at_};
    for (const std::string& dim : call.dims) {
      VarSet vars = vars_of(dim);
      // Tiles take ranges of a reduced dim, which only its outermost part can give.
      if ((vars & stage_.reduced) != 0) vars = bit(*Members{vars});
      for (const int var : Members{vars}) spread.vars.push_back(var);
      nest_.distributed |= vars;
    }
    nest_.spreads.push_back(spread);
  }

  void operator()(const TileCall& call) {
    for (const int var : Members{vars_of(call.dim)}) {
      nest_.loops.push_back({var, loop_size(stage_.graph, var, call.size.value_or(kWhole)), at_});
      nest_.looped |= bit(var);
    }
  }

  void operator()(const RotateCall& call) {
    const VarSet vars = vars_of(call.dim);
    if (vars == 0) return;
    const int var = *Members{vars};
    if (!has(nest_.looped, var)) nest_.loops.push_back({var, kWhole, at_});
    nest_.looped |= bit(var);
    Loop& loop = *std::ranges::find(nest_.loops, var, &Loop::var);
    loop.rotation = call.axes;
    loop.rotated_by = at_;
  }

  void operator()(const FetchCall& call) {
    nest_.fetches.push_back({call.tensor, call.at ? vars_of(*call.at) : 0, call.buffers, at_});
  }

  void operator()(const RegistersCall& call) {
    for (const auto& [dim, size] : call.block) {
      // The inner part of a factored dim has the highest bit.
      if (const VarSet vars = vars_of(dim))
        nest_.registers.emplace_back(std::bit_width(vars) - 1, size);
    }
  }

  void operator()(const PlaceCall&) {}
  void operator()(const StageCall&) {}

 private:
  /// Those that may be cut.
  VarSet vars_of(const std::string& dim) {
    VarSet found = 0;
    std::vector<std::string> dims;
    for (size_t var = 0; var < stage_.graph.vars.size(); ++var) {
      const std::string& name = stage_.graph.vars[var].dim;
      if (name == dim) found |= bit(static_cast<int>(var));
      if (dims.empty() || dims.back() != name) dims.push_back(name);
    }
    if (found != 0 || refusal_ || may_have_lost_loops()) return found & ~stage_.whole;
    refusal_ = illegal(
        nest_.directives[at_], "{} no loop over '{}'; the loops are {}",
        stage_.func.empty() ? "the outputs have" : fmt::format("stage '{}' has", stage_.func), dim,
        join(dims));
    return 0;
  }

  /// Loops vanish with an empty dim, and move when the compiler stores a Func of its own accord.
  bool may_have_lost_loops() const {
    const auto is_empty = [](const StoredTensor& tensor) {
      return element_count(tensor.shape) == 0;
    };
    const auto is_forced = [](const Stage& stage) { return !stage.forced_because.empty(); };
    return std::ranges::any_of(pipeline_.tensors, is_empty) ||
           std::ranges::any_of(pipeline_.stages, is_forced) ||
           std::ranges::count(stage_.graph.vars, 0, &Var::size) > 0;
  }

  /// A reduced dim cannot go in the tile's list of work items, since its accumulator spans them
  /// all. Its first loop strides instead.
  void mark_block_cyclic(const Spread& spread) {
    for (const int var : spread.vars) {
      if (!spread.cyclic || !has(stage_.reduced & nest_.looped, var)) continue;
      Loop& loop = *std::ranges::find(nest_.loops, var, &Loop::var);
      const auto spreads_var = [&](const Spread& other) {
        return std::ranges::count(other.vars, var) > 0;
      };
      if (!refusal_ &&
          (!loop.rotation.empty() || std::ranges::count_if(nest_.spreads, spreads_var) > 1)) {
        refusal_ = illegal(
            nest_.directives[spread.directive],
            "reduced dim '{}' is dealt cyclically, so it cannot also be rotated or spread over "
            "another axis; distribute it without cyclic",
            stage_.graph.vars[var].dim);
      }
      loop.block_cyclic = true;
    }
  }

  const Pipeline& pipeline_;
  const Stage& stage_;
  Nest& nest_;
  int at_ = 0;
  std::optional<Refusal> refusal_;  ///< The first.
};

}  // namespace

const Loop* Nest::first_loop(int var) const {
  const auto found = std::ranges::find(loops, var, &Loop::var);
  return found == loops.end() ? nullptr : &*found;
}

const Fetch* Nest::fetch_of(const std::string& tensor) const {
  const auto found = std::ranges::find(fetches, tensor, &Fetch::tensor);
  return found == fetches.end() ? nullptr : &*found;
}

void Nest::resize(const Dag& graph, int directive, int64_t size) {
  std::get<TileCall>(directives[directive].call).size = size;
  for (Loop& loop : loops) {
    if (loop.directive == directive) loop.size = loop_size(graph, loop.var, size);
  }
}

OrRefusal<Nest> resolve_nest(const Pipeline& pipeline, const Stage& stage, Directives directives) {
  Nest nest;
  nest.directives = std::move(directives);
  if (std::optional<Refusal> refusal = Resolver(pipeline, stage, nest).run()) return *refusal;
  return nest;
}

std::set<std::string> ScheduleParts::stored() const {
  std::set<std::string> names;
  for (const auto& [name, directives] : stages) {
    if (!name.empty()) names.insert(name);
  }
  return names;
}

ScheduleParts split_schedule(const Schedule& schedule) {
  ScheduleParts parts;
  std::string current;
  for (const Directive& directive : schedule.data().directives) {
    if (const auto* stage = directive.as<StageCall>()) {
      parts.stages[current = stage->func];
    } else {
      (directive.as<PlaceCall>() ? parts.placements : parts.stages[current]).push_back(directive);
    }
  }
  const std::vector<Func>& outputs = schedule.algorithm().outputs();
  const auto is_staged = [&](const Func& output) { return parts.stages.contains(output.name()); };
  if (parts.stages.contains("") && std::ranges::all_of(outputs, is_staged)) {
    reject(parts.stages[""].front(),
           "every output has a stage of its own; move this call after stage({})",
           outputs.back().name());
  }
  return parts;
}

}  // namespace kintile
