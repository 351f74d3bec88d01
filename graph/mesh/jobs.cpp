#include "graph/mesh/jobs.h"

#include "cost/report.h"
#include "dsl/arrays.h"
#include "dsl/serialize.h"
#include "dsl/signature.h"
#include "runtime/planner.h"
#include "runtime/store.h"
#include "search/search.h"
#include "support/vectors.h"
#include "targets/mesh/emulator.h"

namespace kintile::graph {
namespace {

/// A kernel's SRAM is rounded down to so many parts of a tile's, so that layers come out alike.
constexpr int64_t kPartsOfSram = 32;

int64_t largest_shard_bytes(const std::vector<TileShard>& shards, DType type) {
  Shape largest(shards[0].box.size());
  for (const TileShard& shard : shards) {
    for (size_t axis = 0; axis < largest.size(); ++axis)
      largest[axis] = std::max(largest[axis], shard.box[axis].size());
  }
  return element_count(largest) * element_bytes(type);
}

}  // namespace

const Plan* Job::default_plan() {
  if (!default_plan_) {
    default_plan_.emplace();
    try {
      *default_plan_ = make_plan(problem_, *backend_,
                                 complete_schedule(problem_, *backend_, *backend_, placements_));
    } catch (const ScheduleError&) {
      // `untuned_plan` gives the cause, if no other choice fits either.
    }
  }
  return *default_plan_ ? &**default_plan_ : nullptr;
}

double Job::modelled_cycles() {
  // The emulator cannot extrapolate a loop over shards.
  constexpr double kMostStepsOnShards = 3e6;
  if (!default_plan()) return inf;
  if (!modelled_) modelled_ = model_plan(*default_plan());
  return shard_bytes_ > 0 && modelled_->steps > kMostStepsOnShards ? inf : modelled_->usage.cycles;
}

const Report& Job::emulated() {
  if (!emulated_) {
    const Plan& plan = *default_plan();
    emulated_ = make_report(plan, mesh::emulate_plan(plan), Report::Source::Emulated);
  }
  return *emulated_;
}

void Job::refine() {
  constexpr size_t kMostTried = 16;
  if (std::exchange(is_refined_, true) || modelled_cycles() > kShortCycles) return;
  const Staging staging =
      search_schedules(problem_, *backend_, *backend_, placements_, {4, 1, 2}).stagings[0];
  std::vector<size_t> choice(staging.stages.size());
  for (; choice.back() < std::min(staging.stages.back().size(), kMostTried); ++choice.back()) {
    OrRefusal<Plan> plan =
        try_plan(problem_, *backend_, staging.schedule(problem_.algorithm, choice));
    if (!plan) continue;
    const auto least = static_cast<double>(emulated().cycles);
    const Usage usage = mesh::emulate_plan(*plan, {.most_cycles = least});
    if (usage.cycles >= least - 1) continue;
    emulated_ = make_report(*plan, usage, Report::Source::Emulated);
    *default_plan_ = std::move(*plan);
    modelled_.reset();
  }
}

Plan Job::untuned_plan() {
  if (default_plan()) return *default_plan();
  return make_plan(problem_, *backend_,
                   complete_schedule(problem_, *backend_, *backend_, placements_));
}

Plan Job::plan_with(const Schedule& stored) {
  OrRefusal<Plan> plan = try_plan(problem_, *backend_, stored);
  return plan ? std::move(*plan) : untuned_plan();
}

Plan Job::best_plan() {
  if (kept_) return *kept_;
  const std::optional<StoredResult> stored = ScheduleStore(problem_, *backend_, placements_).find();
  return stored ? plan_with(stored->tuned.schedule) : untuned_plan();
}

Problem problem_of(const SizedGraph& graph, const Step& step) {
  const Algorithm& algorithm = *step.algorithm();
  const std::vector<Array> inputs = stand_ins(graph, step.inputs);
  Problem problem{
      algorithm, sizes_of_call(algorithm, inputs), float_type_of_call(algorithm, inputs), {}};
  for (const View& view : joined(step.inputs, step.outputs))
    problem.strides.push_back(view.strides);
  return problem;
}

std::vector<int> kinds_of_steps(const SizedGraph& graph) {
  std::map<std::string, int> numbers;
  std::vector<int> kinds;
  for (const Step& step : graph.steps) {
    if (!step.algorithm()) {
      kinds.push_back(kNone);
      continue;
    }
    std::string key = to_json(*step.algorithm()).dump();
    for (const View& view : joined(step.inputs, step.outputs)) {
      key += fmt::format("{}{}{}", kintile::to_string(graph.buffers[view.buffer].type),
                         shape_text(view.shape), shape_text(view.strides));
    }
    kinds.push_back(numbers.emplace(key, numbers.size()).first->second);
  }
  return kinds;
}

Jobs::Jobs(const SizedGraph& graph, const Machine& machine)
    : graph_(graph),
      machine_(machine),
      grid_(make_grid(*backend_for(machine), {})),
      kinds_(kinds_of_steps(graph)) {}

std::shared_ptr<Job> Jobs::find(int at, const std::vector<Sharding>& shardings, int64_t kept_bytes,
                                int ahead) {
  const Step& step = graph_.steps[at];
  const std::vector<View> views = joined(step.inputs, step.outputs);
  const int64_t sram = machine_.sram_bytes();
  const int64_t part = std::max<int64_t>(sram / kPartsOfSram, 1);
  const int64_t room = sram - round_up(kept_bytes, part);
  const auto is_interleaved = [&](const View& view) {
    return machine_.spec().dram.local && graph_.buffers[view.buffer].origin == Origin::Computed;
  };

  std::vector<int64_t> key{kinds_[at], room};
  const auto add_to_key = [&](int buffer, int64_t offset) {
    key.push_back(std::ssize(shardings[buffer]));
    for (const auto& [unit, count, axis] : shardings[buffer])
      key.insert(key.end(), {unit, count, static_cast<int64_t>(axis), offset % (unit * count)});
  };
  for (const View& view : views) {
    add_to_key(view.buffer, view.offset);
    key.push_back(static_cast<int64_t>(is_interleaved(view)));
  }
  if (ahead != kNone) {
    add_to_key(ahead, 0);
    key.push_back(bytes_on_tile(graph_.buffers[ahead], shardings[ahead], grid_));
  }
  std::shared_ptr<Job>& job = known_[key];
  if (job) return job;

  Problem problem = problem_of(graph_, step);
  const Algorithm& algorithm = problem.algorithm;
  Directives calls;
  int64_t shard_bytes = 0;
  for (size_t place = 0; place < views.size(); ++place) {
    const View& view = views[place];
    const Tensor& tensor = place < step.inputs.size()
                               ? static_cast<const Tensor&>(algorithm.inputs()[place])
                               : algorithm.outputs()[place - step.inputs.size()];
    if (is_interleaved(view)) problem.surroundings.interleaved.insert(tensor.name());
    if (shardings[view.buffer].empty()) continue;
    const auto [shards, axes] = *shards_of(view, shardings[view.buffer], grid_);
    PlaceCall call{tensor.name(), {}};
    for (const auto& [axis, along] : axes)
      call.axes.emplace_back(tensor.dims()[axis].name(), along);
    if (axes.empty()) call.axes.emplace_back(tensor.dims()[0].name(), Tiles);
    // With a source, the tuner takes the call as given.
    calls.push_back({call, {graph_.name, at}});
    problem.surroundings.shards[tensor.name()] = shards;
    shard_bytes += round_up(largest_shard_bytes(shards, graph_.buffers[view.buffer].type),
                            TargetTraits().alignment_bytes);
  }
  if (ahead != kNone) {
    const SizedBuffer& buffer = graph_.buffers[ahead];
    std::vector<Axis> axes;
    for (const Cut& cut : shardings[ahead]) axes.push_back(cut.axis);
    for (const GridCoords& coords : grid_.tiles) {
      int64_t bytes = element_count(buffer.shape) * element_bytes(buffer.type);
      for (const auto& [unit, count, axis] : shardings[ahead])
        bytes = bytes / count *
                even_part(Range{0, count}, coords.position(axis), grid_.count(axis)).size();
      if (grid_.takes_part(coords, axes))
        problem.surroundings.reads_ahead.push_back({coords.tile, bytes});
    }
  }
  auto spec = std::make_shared<MachineSpec>(machine_.spec());
  spec->sram_bytes = std::max<int64_t>(room + shard_bytes, 1);
  Schedule placements = make_schedule(algorithm, calls);
  return job = std::make_shared<Job>(std::move(problem), backend_for(Machine(std::move(spec))),
                                     std::move(placements), shard_bytes);
}

}  // namespace kintile::graph
