#include "search/search.h"

#include <cmath>

#include "compiler/fuse/fuse.h"
#include "compiler/pipeline.h"
#include "cost/bound.h"
#include "dsl/nodes.h"
#include "dsl/signature.h"
#include "search/sizing.h"
#include "search/space.h"

namespace kintile {
namespace {

bool has_loops(const Directives& calls) {
  return std::ranges::any_of(calls, [](const Directive& call) {
    return !call.as<FetchCall>() && !call.as<RegistersCall>();
  });
}

bool is_open(const Directive& directive) {
  if (const auto* group = directive.as<GroupCall>()) return !group->rows || !group->cols;
  if (const auto* fetch = directive.as<FetchCall>()) return !fetch->buffers;
  return directive.as<TileCall>() && !directive.as<TileCall>()->size;
}

/// It gives a block size, and leaves no size open.
bool is_fixed(const Directives& calls) {
  return std::ranges::none_of(calls, is_open) &&
         std::ranges::any_of(calls,
                             [](const Directive& call) { return call.as<TileCall>() != nullptr; });
}

class StageSearch {
 public:
  StageSearch(CandidateEvaluator& evaluator, const StageSpace& space, const Effort& effort,
              int64_t modelled_before)
      : evaluator_(evaluator), space_(space), effort_(effort), modelled_before_(modelled_before) {}

  std::vector<Candidate> run(const Directives& given) {
    has_loops(given) ? complete(given) : derive(given);
    std::ranges::stable_sort(found_, {}, &Candidate::cycles);
    std::set<std::string> seen;
    std::erase_if(found_, [&](const Candidate& candidate) {
      const bool is_new = seen.insert(join_as(candidate.calls,
                                              [](const Directive& d) { return to_string(d.call); }))
                              .second;
      return !is_new || (candidate.cycles == inf && seen.size() > 1);
    });
    return std::move(found_);
  }

 private:
  bool stopped() const {
    const bool has_one = std::ranges::any_of(
        found_, [](const Candidate& candidate) { return candidate.cycles < inf; });
    return effort_.proceed && !effort_.proceed(modelled_before_ + evaluator_.modelled()) && has_one;
  }

  /// Returns the best cycles. Illegal calls are an error if they were given, or if they are the
  /// first, since then the user's `fetch` or `registers` is the cause.
  double fill(const Directives& calls, bool is_derived = false) {
    OrRefusal<CandidateEvaluator::Structure> whole = evaluator_.prepare(calls);
    if (!whole && is_derived && !found_.empty()) return inf;
    Sizing sizing(evaluator_, std::move(whole).or_raise());
    std::vector<Candidate> candidates = sizing.descend(effort_.sizes_each, space_.cut_together());
    const double best = candidates[0].cycles;
    if (effort_.exhaustive && best < inf) candidates = sizing.all();
    found_.insert(found_.end(), candidates.begin(), candidates.end());
    return best;
  }

  double try_derived(const Directives& calls) { return stopped() ? inf : fill(calls, true); }

  /// A schedule that does not fix its blocks, and cannot fit, gets loops over its other dims too.
  void complete(Directives calls) {
    if (std::ranges::any_of(calls, is_open)) calls = space_.with_batch_loops(calls);
    const bool fits = fill_all_open(calls) < inf;
    // What fits a tile's private memory may still be too large for its caches.
    const bool may_spill = evaluator_.traits().has_caches && !evaluator_.traits().shared_memory;
    if (is_fixed(calls) || (fits && !may_spill)) return;
    if (!fits) found_.clear();
    fill_all_open(space_.with_all_loops(calls));
  }

  /// Tries the open group sizes, then each open number of buffers in turn.
  double fill_all_open(Directives calls) {
    const std::vector<GroupCall> shapes = space_.group_choices(calls);
    std::vector<OpenSize*> open_buffers;
    GroupCall* group = nullptr;
    for (Directive& directive : calls) {
      if (directive.as<GroupCall>()) group = &std::get<GroupCall>(directive.call);
      if (auto* fetch = std::get_if<FetchCall>(&directive.call); fetch && !fetch->buffers) {
        open_buffers.push_back(&(fetch->buffers = 2));
      }
    }
    double best = group ? inf : fill(calls);
    const auto keep_best = [&](auto& slot, const auto& options) {
      auto chosen = options.front();
      for (const auto& option : options) {
        slot = option;
        const double cycles = stopped() ? inf : fill(calls);
        if (cycles < best) chosen = option;
        best = std::min(best, cycles);
      }
      slot = chosen;
    };
    if (group) keep_best(*group, shapes);
    for (OpenSize* buffers : open_buffers) keep_best(*buffers, std::vector<int64_t>{2, 1, 3});
    return best;
  }

  void derive(const Directives& extras) {
    struct Tried {
      double cycles;
      Directives distribution;
      Directives calls;
    };
    const std::vector<Directives> orders = space_.orders();
    std::vector<Directives> distributions = space_.distributions();
    const std::vector<Directives> first_orders = space_.first_orders();
    std::vector<Tried> tried;
    // The order of the distributions ignores latencies.
    constexpr size_t kMoreIfShort = 4;
    const auto is_short = [&] {
      return effort_.sizes_each > 1 && evaluator_.traits().exact_rates &&
             std::ranges::any_of(tried, [](const Tried& one) { return one.cycles < kShortCycles; });
    };
    for (const Directives& distribution : distributions) {
      if (tried.size() >= effort_.distributions * (is_short() ? kMoreIfShort : 1)) break;
      Tried& best = tried.emplace_back(Tried{inf, distribution, joined(distribution, orders[0])});
      for (const Directives& order : first_orders) {
        const Directives calls = joined(distribution, order);
        const double cycles = try_derived(joined(calls, extras));
        if (cycles < best.cycles) best = {cycles, distribution, calls};
      }
    }
    std::ranges::stable_sort(tried, {}, &Tried::cycles);
    tried.resize(std::min(tried.size(), effort_.finalists * (is_short() ? kMoreIfShort : 1)));
    for (Tried& finalist : tried) {
      const auto try_instead = [&](const Directives& calls) {
        const double cycles = try_derived(joined(calls, extras));
        if (cycles < finalist.cycles) finalist = {cycles, finalist.distribution, calls};
      };
      for (const Directives& order : std::span(orders).subspan(1))
        try_instead(joined(finalist.distribution, order));
      // These seldom win by the model, so a short search needs them only to make things fit.
      if (effort_.sizes_each == 1 && finalist.cycles < inf) continue;
      const Directives plain = finalist.calls;
      for (const Directive& rotation : space_.rotations(finalist.distribution))
        try_instead(joined(plain, {rotation}));
      const Directives best = finalist.calls;
      for (const Directives& fetches :
           extras.empty() ? space_.bufferings() : std::vector<Directives>())
        try_instead(joined(best, fetches));
    }
  }

  CandidateEvaluator& evaluator_;
  const StageSpace& space_;
  const Effort& effort_;
  int64_t modelled_before_;
  std::vector<Candidate> found_;
};

/// The candidates of stages that were searched for another staging, by `stage_key`.
using KnownStages = std::map<std::string, std::vector<Candidate>>;

/// Within one algorithm, the tensors that a stage reads and writes say what it computes.
std::string stage_key(const Pipeline& pipeline, const Stage& stage) {
  std::set<std::string> names;
  for (const NodeId id : stage.graph.reachable(stage.roots())) {
    const Node& node = stage.graph[id];
    if (node.kind == Kind::Read || node.kind == Kind::Gather)
      names.insert(fmt::format("{} {}", pipeline.tensors[node.ref].name,
                               to_string(pipeline.tensors[node.ref].type)));
  }
  const auto name_of = [&](const StageOutput& output) {
    return pipeline.tensors[output.tensor].name;
  };
  return join_as(stage.outputs, name_of) + " from " + join_as(names, std::identity());
}

Staging search_stages(const Problem& problem, const Target& target, const CostModel& model,
                      ScheduleParts parts, const Effort& effort, int64_t& modelled,
                      KnownStages& known) {
  const Pipeline pipeline = fuse(problem, parts.stored());
  Staging staging{.placements = parts.placements};
  std::vector<Nest> nests;
  for (const Stage& stage : pipeline.stages) {
    CandidateEvaluator evaluator(
        {target, pipeline, nests.size(), problem.float_type, parts.placements, nests}, model,
        effort.for_export);
    const StageSpace space(pipeline, stage, target, problem.float_type, parts.placements);
    staging.funcs.push_back(stage.func);
    std::vector<Candidate>& candidates = known[stage_key(pipeline, stage)];
    // Elsewhere than on a grid, a stage's cost also depends on where earlier ones left their
    // results.
    if (candidates.empty() || !target.traits().grid_of_blocks)
      candidates = StageSearch(evaluator, space, effort, modelled).run(parts.stages[stage.func]);
    staging.stages.push_back(candidates);
    nests.push_back(resolve_nest(pipeline, stage, staging.stages.back()[0].calls).or_raise());
    modelled += evaluator.modelled();
  }
  return staging;
}

/// Funcs whose storing may save more than it costs: those that a contraction makes or reads.
std::vector<Tensor> worth_storing(const Problem& problem, const std::set<std::string>& stored,
                                  bool desperate) {
  std::set<std::string> labels;
  const Pipeline pipeline = fuse(problem, stored);
  for (const Stage& stage : pipeline.stages) {
    const Dag& graph = stage.graph;
    for (const NodeId id : graph.reachable(stage.roots())) {
      if (graph[id].kind != Kind::Reduce || (!graph[id].contraction && !desperate)) continue;
      std::vector<NodeId> near = graph[graph[id].operands[0]].operands;
      near.push_back(id);
      for (const NodeId node : near) {
        if (graph.labels.contains(node)) labels.insert(graph.labels.at(node).name);
      }
    }
  }
  std::vector<Tensor> funcs = pipeline.funcs;
  std::erase_if(funcs, [&](const Tensor& func) {
    return !labels.contains(func.name()) || pipeline.find_tensor(func.name()) != kNone;
  });
  return funcs;
}

/// Outputs that could have a stage of their own, and so a grid of their own.
std::vector<Tensor> outputs_apart(const Problem& problem, const std::set<std::string>& stored) {
  std::vector<Tensor> funcs;
  for (const Func& output : problem.algorithm.outputs()) {
    if (!stored.contains(output.name())) funcs.push_back(output);
  }
  return funcs.size() > 1 ? funcs : std::vector<Tensor>();
}

/// The problem has no size for a dim that the compiler added.
int64_t size_of(const Problem& problem, const Dim& dim) {
  if (const auto known = problem.sizes.find(dim.name()); known != problem.sizes.end())
    return known->second;
  Sizes sizes;
  for_each_node(*dim.derived_size(), [&](const ExprNode& node) {
    if (const auto* size = node.as<DimSize>())
      sizes[size->dim.name()] = size_of(problem, size->dim);
  });
  return evaluate_size(*dim.derived_size(), sizes);
}

double elements_of(const Problem& problem, const Tensor& tensor) {
  double elements = 1;
  for (const Dim& dim : tensor.dims()) elements *= static_cast<double>(size_of(problem, dim));
  return elements;
}

/// Such a Func is not stored whole, so that memory grows no faster than the kernel's own arrays.
bool dwarfs_the_arrays(const Problem& problem, const Tensor& func) {
  constexpr double kMostGrowth = 2;
  double own = 0;
  for (const Input& input : problem.algorithm.inputs()) own += elements_of(problem, input);
  for (const Func& output : problem.algorithm.outputs()) own += elements_of(problem, output);
  return elements_of(problem, func) > kMostGrowth * own;
}

SearchResult search_stagings(const Problem& problem, const Target& target, const CostModel& model,
                             const Schedule& given, const Effort& effort) {
  constexpr size_t kMostStagings = 12;
  /// A fused schedule this near the bound leaves nothing for storing to win.
  constexpr double kNearEnough = 1.15;
  /// Below this many cycles, a short search is itself the larger cost.
  constexpr double kTooShort = 1e6;
  constexpr double kFewLaunches = 4;
  const bool is_grid = target.traits().grid_of_blocks;
  ScheduleParts parts = split_schedule(given);
  SearchResult result;
  KnownStages known;
  result.stagings.push_back(
      search_stages(problem, target, model, parts, effort, result.modelled, known));
  double best = result.stagings[0].cycles();
  if (std::ranges::any_of(parts.stages, [](const auto& stage) { return !stage.second.empty(); }) ||
      (effort.sizes_each == 1 &&
       best < (is_grid ? kFewLaunches * target.spec().launch_cycles : kTooShort))) {
    return result;
  }

  // A program of a grid holds little, so it repeats whatever its neighbours need too.
  std::vector<Tensor> funcs = worth_storing(problem, parts.stored(), best == inf || is_grid);
  if (is_grid) funcs = joined(outputs_apart(problem, parts.stored()), funcs);
  const double bound = funcs.empty() ? 0 : lower_bound(problem, target, {}).cycles;
  std::set<std::string> too_large, tried;
  // Returns the cycles, which are infinite if the staging takes too much memory.
  const auto try_staging = [&](const ScheduleParts& other) {
    Staging staging = search_stages(problem, target, model, other, effort, result.modelled, known);
    for (const std::string& func : too_large) {
      if (!other.stages.contains(func)) continue;
      const std::vector<size_t> firsts(staging.stages.size());
      OrRefusal<Plan> plan = try_plan(problem, target, staging.schedule(problem.algorithm, firsts));
      if (!plan || !target.streams(*plan, func)) return inf;
    }
    if (staging.cycles() < best || best == inf) parts = other;
    best = std::min(best, staging.cycles());
    const double cycles = staging.cycles();
    if (std::ranges::count(result.stagings, staging.funcs, &Staging::funcs) == 0)
      result.stagings.push_back(std::move(staging));
    return cycles;
  };
  for (const Tensor& func : funcs) {
    const std::string& name = func.name();
    const bool is_free =
        best == inf || std::ranges::count(problem.algorithm.outputs(), name, &Func::name) > 0;
    if (!is_free && dwarfs_the_arrays(problem, func)) too_large.insert(name);
    const double round_trip = is_free ? 0
                                      : 2 * sizeof(float) * elements_of(problem, func) /
                                            dram_bytes_per_cycle(target.spec());
    // A core that reads memory itself does no arithmetic meanwhile.
    const double least = target.traits().has_caches && target.traits().shared_memory
                             ? bound + round_trip
                             : round_trip;
    if (best < kNearEnough * bound || least >= best ||
        result.stagings.size() == kMostStagings * (is_grid ? 2 : 1) ||
        (too_large.contains(name) && !is_grid))
      continue;
    ScheduleParts more = parts;
    more.stages[name];
    try_staging(more);
    tried.insert(name);
  }
  // Some Funcs pay only if others are stored too, or only if others are not. So a grid, whose
  // stages are searched once each, also starts from all of them and drops one at a time.
  ScheduleParts all;
  for (const std::string& name : is_grid ? tried : std::set<std::string>()) all.stages[name];
  double cycles = all.stages.size() > 1 ? try_staging(all) : 0;
  for (const Tensor& func : all.stages.size() > 1 ? funcs : std::vector<Tensor>()) {
    const std::string& name = func.name();
    ScheduleParts fewer = all;
    if (fewer.stages.erase(name) == 0) continue;
    const double without = try_staging(fewer);
    if (without > cycles || (without == inf && !too_large.contains(name))) continue;
    cycles = without;
    all = fewer;
  }
  std::ranges::stable_sort(result.stagings, {}, &Staging::cycles);
  return result;
}

}  // namespace

double Staging::cycles() const {
  double total = 0;
  for (const std::vector<Candidate>& candidates : stages) total += candidates[0].cycles;
  return total;
}

Schedule Staging::schedule(const Algorithm& algorithm, const std::vector<size_t>& choice) const {
  Directives outputs;
  Directives others;
  for (size_t at = 0; at < stages.size(); ++at) {
    Directives& calls = funcs[at].empty() ? outputs : others;
    if (!funcs[at].empty()) calls.push_back({StageCall{funcs[at]}});
    calls = joined(std::move(calls), stages[at][choice[at]].calls);
  }
  return make_schedule(algorithm, joined(joined(outputs, placements), others));
}

SearchResult search_schedules(const Problem& asked, const Target& target, const CostModel& model,
                              const Schedule& given, const Effort& effort) {
  const Problem problem = as_compiled(asked, target);
  for (const Directive& directive : given.data().directives) {
    if (const auto objection = target.objection_to(directive)) reject(directive, "{}", *objection);
  }
  const auto has_fixed_blocks = [&](const Stage& stage) {
    return target.grained_vars(stage).has_value();
  };
  if (target.traits().exports_fixed_blocks &&
      std::ranges::all_of(fuse(problem, split_schedule(given).stored()).stages, has_fixed_blocks)) {
    Effort strict = effort;
    strict.for_export = true;
    SearchResult result = search_stagings(problem, target, model, given, strict);
    if (result.stagings[0].cycles() < inf) return result;
    SearchResult plain = search_stagings(problem, target, model, given, effort);
    // If the Target refuses what it cannot export, the strict search has the real cause.
    const Staging& best = plain.stagings[0];
    const Schedule first =
        best.schedule(problem.algorithm, std::vector<size_t>(best.stages.size()));
    return best.cycles() == inf || try_plan(asked, target, first) ? plain : result;
  }
  return search_stagings(problem, target, model, given, effort);
}

Schedule complete_schedule(const Problem& problem, const Target& target, const CostModel& model,
                           const Schedule& given) {
  ScheduleParts parts = split_schedule(given);
  const auto is_scheduled = [&](const Stage& stage) { return is_fixed(parts.stages[stage.func]); };
  if (!parts.stages.empty() &&
      std::ranges::all_of(fuse(as_compiled(problem, target), parts.stored()).stages,
                          is_scheduled)) {
    return given;
  }
  // A temporary costs memory, so it must win by more than the model's usual error.
  const double margin = target.traits().grid_of_blocks ? 1 : 1.05;
  const std::vector<Staging> stagings =
      search_schedules(problem, target, model, given, kQuickEffort).stagings;
  const Staging& best = *std::ranges::min_element(stagings, {}, [&](const Staging& staging) {
    return staging.cycles() * std::pow(margin, staging.stages.size());
  });
  return best.schedule(problem.algorithm, std::vector<size_t>(best.stages.size()));
}

}  // namespace kintile
