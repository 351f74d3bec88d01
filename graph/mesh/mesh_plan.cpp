#include "graph/mesh/mesh_plan.h"

#include "compiler/fuse/fuse.h"
#include "dsl/arrays.h"
#include "dsl/nodes.h"
#include "support/interrupt.h"
#include "support/vectors.h"

namespace kintile::graph {
namespace {

/// The shares of a tile's SRAM that kernels may be left with. Each gives a plan.
constexpr std::array kWorkingShares{0.5, 0.25, 0.0625};
/// A plan that keeps every activation in SRAM wins unless the model finds it this much slower. One
/// that keeps only some squeezes its kernels, where the model errs most, so it must gain as much.
constexpr double kModelsDoubt = 1.04;
constexpr size_t kMostShardings = 3;

/// Buffers that play the same part in layers that are alike. They are sharded alike.
struct Family {
  std::vector<int> buffers;
  std::vector<Sharding> options;
  size_t chosen = 0;
  int64_t most_bytes = 0;  ///< On a tile, under any option.
  double worth = 0;        ///< The traffic that SRAM saves, for each byte and step that it holds.
};

/// The inputs that a kernel cannot take from shards: those that it gathers from, and diagonals.
std::set<size_t> unplaceable_inputs(const Problem& problem) {
  std::set<size_t> found;
  for (const Stage& stage : fuse(problem, {}).stages) {
    for (const NodeId id : stage.graph.reachable(stage.roots())) {
      if (stage.graph[id].kind == Kind::Gather) found.insert(stage.graph[id].ref);
    }
  }
  const std::vector<Input>& inputs = problem.algorithm.inputs();
  std::erase_if(found, [&](size_t tensor) { return tensor >= inputs.size(); });
  for (size_t at = 0; at < inputs.size(); ++at) {
    const std::vector<std::string> dims = dim_names(inputs[at].dims());
    if (std::set(dims.begin(), dims.end()).size() < dims.size()) found.insert(at);
  }
  return found;
}

class MeshPlanner {
 public:
  MeshPlanner(const SizedGraph& graph, const Machine& machine)
      : graph_(graph),
        sram_(machine.sram_bytes()),
        dram_rate_(dram_bytes_per_cycle(machine.spec())),
        jobs_(graph, machine),
        lifetimes_(lifetimes_of(graph)),
        users_(graph.buffers.size()) {
    find_families();
  }

  MeshPlan run() {
    MeshPlan best = with_budget(0, 0);
    double least = cycles_of(best);
    std::vector<Sharding> tried = best.shardings;
    for (const double share : kWorkingShares) {
      MeshPlan plan = with_budget(budget_for(share), budget_for(share));
      if (const int64_t slot = slot_for_streaming(plan); slot > 0)
        plan = with_budget(budget_for(share),
                           std::min(budget_for(share), budget_for(kWorkingShares.back()) - slot));
      if (is_same_choice(plan.shardings, tried)) continue;
      improve_shardings(plan);
      tried = plan.shardings;
      spill_for_unfit_kernels(plan);
      const double cycles = cycles_of(plan);
      if (cycles == inf || cycles > (spills(plan) ? least / kModelsDoubt : least * kModelsDoubt))
        continue;
      least = std::min(least, cycles);
      best = std::move(plan);
    }
    for (int step = 0; step < std::ssize(graph_.steps); ++step)
      best.jobs.push_back(job_of(best, step));
    if (least == inf) return best;
    read_ahead(best, budget_for(kWorkingShares.back()));
    refine_costly_jobs(best);
    return best;
  }

 private:
  int64_t budget_for(double working_share) const {
    return static_cast<int64_t>((1 - working_share) * static_cast<double>(sram_));
  }

  static bool is_same_choice(const std::vector<Sharding>& a, const std::vector<Sharding>& b) {
    return std::ranges::equal(a, b, {}, &Sharding::empty, &Sharding::empty);
  }

  /// Where several weights come from DRAM, room to read one ahead is worth more than one resident.
  int64_t slot_for_streaming(const MeshPlan& plan) const {
    constexpr int kLeastStreamed = 3;
    const auto is_streamed = [&](int at) {
      return graph_.buffers[at].stays && plan.shardings[at].empty();
    };
    int64_t slot = 0;
    int64_t count = 0;
    for (const Family& family : families_) {
      const int64_t own =
          4 * family.most_bytes > sram_ ? 0 : std::ranges::count_if(family.buffers, is_streamed);
      count += own;
      if (own > 0) slot = std::max(slot, family.most_bytes);
    }
    return count >= kLeastStreamed ? slot : 0;
  }

  bool spills(const MeshPlan& plan) const {
    const auto is_spilled = [&](int at) {
      return graph_.buffers[at].origin == Origin::Computed && plan.shardings[at].empty();
    };
    return std::ranges::any_of(families_, [&](const Family& family) {
      return std::ranges::any_of(family.buffers, is_spilled);
    });
  }

  void find_families() {
    std::vector<std::vector<View>> views(graph_.buffers.size());
    std::vector<std::vector<int64_t>> parts(graph_.buffers.size());
    std::vector<bool> needs_dram(graph_.buffers.size());
    for (const View& result : graph_.results) needs_dram[result.buffer] = true;
    std::map<int, std::set<size_t>> unplaceable;  // By kind.
    for (int at = 0; at < std::ssize(graph_.steps); ++at) {
      const Step& step = graph_.steps[at];
      const int kind = jobs_.kind_of(at);
      if (kind != kNone && !unplaceable.contains(kind))
        unplaceable[kind] = unplaceable_inputs(problem_of(graph_, step));
      if (std::holds_alternative<WhileLoop>(step.work)) loops_.push_back(at);
      const std::vector<View> own = joined(step.inputs, step.outputs);
      for (size_t place = 0; place < own.size(); ++place) {
        const int buffer = own[place].buffer;
        if (kind == kNone || unplaceable[kind].contains(place) ||
            element_count(own[place].shape) == 0)
          needs_dram[buffer] = true;
        views[buffer].push_back(own[place]);
        parts[buffer].insert(parts[buffer].end(),
                             {kind, static_cast<int64_t>(place), own[place].offset});
        if (users_[buffer].empty() || users_[buffer].back() != at) users_[buffer].push_back(at);
      }
    }
    std::map<std::vector<int64_t>, size_t> by_part;
    for (int at = 0; at < std::ssize(graph_.buffers); ++at) {
      const SizedBuffer& buffer = graph_.buffers[at];
      if (needs_dram[at] || views[at].empty()) continue;
      parts[at].insert(parts[at].end(), {bytes_of(buffer), static_cast<int64_t>(buffer.origin),
                                         static_cast<int64_t>(buffer.stays)});
      const auto [known, added] = by_part.emplace(parts[at], families_.size());
      if (added) families_.push_back(family_of(at, views[at]));
      families_[known->second].buffers.push_back(at);
    }
    std::erase_if(families_, [](const Family& family) { return family.options.empty(); });
    std::ranges::stable_sort(families_, std::greater(), &Family::worth);
  }

  Family family_of(int at, const std::vector<View>& views) const {
    constexpr double kMostWaste = 1.12;
    constexpr int64_t kNegligibleShare = 512;
    constexpr int64_t kSmallShare = 128;
    const SizedBuffer& buffer = graph_.buffers[at];
    Family family{.options = shardings_for(buffer, views, jobs_.grid())};
    if (family.options.empty()) return family;
    const auto bytes = [&](const Sharding& sharding) {
      return bytes_on_tile(buffer, sharding, jobs_.grid());
    };
    const int64_t most =
        static_cast<int64_t>(kMostWaste * static_cast<double>(bytes(family.options[0]))) +
        sram_ / kNegligibleShare;
    std::erase_if(family.options, [&](const Sharding& sharding) { return bytes(sharding) > most; });
    family.options.resize(std::min(family.options.size(), kMostShardings));
    // A reader of a small tensor would otherwise start a transfer for each tile's few bytes.
    const Sharding on_one_tile{{element_count(buffer.shape), 1, Tiles}};
    const auto suits = [&](const View& view) {
      return shards_of(view, on_one_tile, jobs_.grid()).has_value();
    };
    if (bytes(on_one_tile) <= sram_ / kSmallShare && std::ranges::all_of(views, suits))
      family.options.insert(family.options.begin(), on_one_tile);
    family.most_bytes = bytes(std::ranges::max(family.options, {}, bytes));
    double moved = 0;
    for (const View& view : views)
      moved += static_cast<double>(element_count(view.shape) * element_bytes(buffer.type));
    const Lifetime held = held_for(at);
    family.worth =
        moved / static_cast<double>(bytes(family.options[0])) / (held.last - held.first + 1);
    return family;
  }

  Lifetime held_for(int buffer) const {
    return graph_.buffers[buffer].stays ? Lifetime{0, static_cast<int>(graph_.steps.size()) - 1}
                                        : lifetimes_[buffer];
  }

  /// False, with nothing done, if some step has no room.
  static bool take_room(MeshPlan& plan, Lifetime steps, int64_t bytes, int64_t budget) {
    const std::span held =
        std::span(plan.kept_bytes).subspan(steps.first, steps.last - steps.first + 1);
    if (std::ranges::max(held) + bytes > budget) return false;
    for (int64_t& kept : held) kept += bytes;
    return true;
  }

  /// Greedily, by worth. What the caller passes anew at each call starts in DRAM.
  MeshPlan with_budget(int64_t budget, int64_t budget_with_weights) const {
    MeshPlan plan{.shardings = std::vector<Sharding>(graph_.buffers.size()),
                  .kept = lifetimes_,
                  .is_read_ahead = std::vector<bool>(graph_.buffers.size()),
                  .kept_bytes = std::vector<int64_t>(graph_.steps.size())};
    // The kernels of a loop are planned on their own, with all of SRAM.
    for (const int step : loops_) plan.kept_bytes[step] = sram_;
    for (const bool stays : {false, true}) {
      for (const Family& family : families_) {
        for (const int at : family.buffers) {
          const SizedBuffer& buffer = graph_.buffers[at];
          if (buffer.stays != stays || (buffer.origin == Origin::Input && !stays) ||
              !take_room(plan, held_for(at), family.most_bytes,
                         stays ? budget_with_weights : budget))
            continue;
          plan.shardings[at] = family.options[family.chosen];
          plan.kept[at] = held_for(at);
        }
      }
    }
    return plan;
  }

  std::shared_ptr<Job> job_of(const MeshPlan& plan, int step, int ahead = kNone) {
    poll_interrupt();
    return jobs_.kind_of(step) == kNone
               ? nullptr
               : jobs_.find(step, plan.shardings, plan.kept_bytes[step], ahead);
  }

  double cycles_of(const MeshPlan& plan) {
    double cycles = 0;
    for (int step = 0; step < std::ssize(graph_.steps) && cycles < inf; ++step) {
      if (const std::shared_ptr<Job> job = job_of(plan, step)) cycles += job->modelled_cycles();
    }
    return cycles;
  }

  /// Their room is not given back, so that the other kernels stay as they are.
  void spill_for_unfit_kernels(MeshPlan& plan) {
    for (int step = 0; step < std::ssize(graph_.steps); ++step) {
      const std::shared_ptr<Job> job = job_of(plan, step);
      if (!job || job->modelled_cycles() < inf) continue;
      for (const View& view : joined(graph_.steps[step].inputs, graph_.steps[step].outputs)) {
        plan.shardings[view.buffer].clear();
        plan.kept[view.buffer] = lifetimes_[view.buffer];
      }
    }
  }

  /// One family at a time, the largest first, by the model's time for the kernels that touch it.
  void improve_shardings(MeshPlan& plan) {
    std::vector<Family*> order;
    for (Family& family : families_) {
      if (family.options.size() > 1) order.push_back(&family);
    }
    std::ranges::stable_sort(order, std::greater(), &Family::most_bytes);
    const auto is_kept = [&](int buffer) { return !plan.shardings[buffer].empty(); };
    for (Family* family : order) {
      const auto sample = std::ranges::find_if(family->buffers, is_kept);
      if (sample == family->buffers.end()) continue;
      double least = inf;
      for (size_t option = 0; option < family->options.size(); ++option) {
        plan.shardings[*sample] = family->options[option];
        double cycles = 0;
        for (const int step : users_[*sample]) cycles += job_of(plan, step)->modelled_cycles();
        if (cycles < least) family->chosen = option;
        least = std::min(least, cycles);
      }
      for (const int buffer : family->buffers) {
        if (is_kept(buffer)) plan.shardings[buffer] = family->options[family->chosen];
      }
    }
  }

  /// Latencies bound a short kernel, and the model knows them least well.
  static void refine_costly_jobs(const MeshPlan& plan) {
    constexpr double kLeastShare = 0.02;
    std::map<Job*, double> cycles;
    double all = 0;
    for (const std::shared_ptr<Job>& job : plan.jobs) {
      const double own = job ? job->modelled_cycles() : 0;
      cycles[job.get()] += own;
      all += own;
    }
    for (const auto& [job, own] : cycles) {
      poll_interrupt();
      if (job && own >= kLeastShare * all) job->refine();
    }
  }

  /// Where a kernel leaves DRAM idle, it reads an operand of the next into SRAM. The emulator
  /// judges this, since the model knows nothing of it.
  void read_ahead(MeshPlan& plan, int64_t budget) {
    std::vector<const Family*> family_of(graph_.buffers.size());
    for (const Family& family : families_) {
      for (const int buffer : family.buffers) family_of[buffer] = &family;
    }
    for (int step = 1; step < std::ssize(graph_.steps); ++step) {
      if (!plan.jobs[step - 1] || !plan.jobs[step]) continue;
      int largest = kNone;
      for (const View& view : graph_.steps[step].inputs) {
        const SizedBuffer& buffer = graph_.buffers[view.buffer];
        if (buffer.origin != Origin::Computed && family_of[view.buffer] &&
            plan.shardings[view.buffer].empty() && users_[view.buffer].size() == 1 &&
            (largest == kNone || bytes_of(buffer) > bytes_of(graph_.buffers[largest])))
          largest = view.buffer;
      }
      if (largest != kNone) try_reading_ahead(plan, step, largest, *family_of[largest], budget);
    }
  }

  void try_reading_ahead(MeshPlan& plan, int step, int buffer, const Family& family,
                         int64_t budget) {
    constexpr double kLeastHiddenShare = 0.25;
    const Lifetime held{step - 1, step};
    if (!take_room(plan, held, family.most_bytes, budget)) return;
    const Report& before = plan.jobs[step - 1]->emulated();
    const double idle_bytes =
        static_cast<double>(before.cycles) * dram_rate_ - static_cast<double>(before.dram_bytes);
    plan.shardings[buffer] = family.options[family.chosen];
    const std::array tried{job_of(plan, step - 1, buffer), job_of(plan, step)};
    if (!before.extrapolated &&
        idle_bytes >= kLeastHiddenShare * static_cast<double>(bytes_of(graph_.buffers[buffer])) &&
        tried[0]->modelled_cycles() < inf && tried[1]->modelled_cycles() < inf &&
        tried[0]->emulated().cycles + tried[1]->emulated().cycles <
            before.cycles + plan.jobs[step]->emulated().cycles) {
      std::ranges::copy(tried, plan.jobs.begin() + step - 1);
      plan.kept[buffer] = held;
      plan.is_read_ahead[buffer] = true;
      return;
    }
    plan.shardings[buffer].clear();
    take_room(plan, held, -family.most_bytes, budget);
  }

  const SizedGraph& graph_;
  int64_t sram_;
  double dram_rate_;
  Jobs jobs_;
  std::vector<Lifetime> lifetimes_;
  std::vector<std::vector<int>> users_;  ///< By buffer: its steps.
  std::vector<Family> families_;
  std::vector<int> loops_;
};

}  // namespace

MeshPlan plan_on_mesh(const SizedGraph& graph, const Machine& machine) {
  return MeshPlanner(graph, machine).run();
}

}  // namespace kintile::graph
