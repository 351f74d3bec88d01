// Tunes the kernels of a graph's plan for a mesh.
#include "autotune/tuner.h"
#include "compiler/pipeline.h"
#include "graph/runner.h"
#include "runtime/store.h"
#include "support/stopwatch.h"

namespace kintile {
namespace {

/// The check's arrays are row-major. It may also shrink the problem, which the graph's shards would
/// not suit, so a large one has its tensors in DRAM.
CheckResult check_among_shards(const Plan& plan, const TuneOptions& options) {
  Problem problem = plan.problem;
  problem.strides.clear();
  Directives calls = plan.schedule.data().directives;
  if (!is_quick_to_run(plan)) {
    problem.surroundings = {};
    std::erase_if(calls, [](const Directive& call) { return call.as<PlaceCall>() != nullptr; });
  }
  return check_on_data(make_plan(problem, *plan.target, make_schedule(problem.algorithm, calls)),
                       options);
}

}  // namespace

GraphReport autotune(const Graph& graph, const Machine& machine, const Sizes& sizes,
                     const TuneOptions& options) {
  // A kernel with less of the time than this keeps its default schedule.
  constexpr double kLeastShare = 0.002;
  if (options.schedule || !options.check_inputs.empty() || !options.check_params.empty() ||
      options.exhaustive)
    fail<ValueError>(
        "a graph is tuned without a schedule, exhaustive search or data for the check");
  if (options.budget_seconds && !(*options.budget_seconds >= 0))
    fail<ValueError>("the budget must be zero or more seconds, not {}", *options.budget_seconds);
  graph::require_mesh(machine);
  const Stopwatch watch;
  const graph::SizedGraph sized = graph::optimised(graph, machine, sizes);
  const graph::MeshPlan plan = graph::plan_on_mesh(sized, machine);
  std::vector<std::pair<double, graph::Job*>> jobs;
  double all = 0;
  for (const std::shared_ptr<graph::Job>& job : plan.jobs) {
    if (!job) continue;
    job->keep(job->untuned_plan());
    auto known = std::ranges::find(jobs, job.get(), &std::pair<double, graph::Job*>::second);
    if (known == jobs.end()) known = jobs.insert(known, {0, job.get()});
    known->first += static_cast<double>(job->emulated().cycles);
    all += static_cast<double>(job->emulated().cycles);
  }
  std::ranges::stable_sort(jobs, std::greater(), &std::pair<double, graph::Job*>::first);

  std::vector<std::string> notes;
  int tuned_count = 0;
  double waiting = all;
  for (const auto& [cycles, job] : jobs) {
    const ScheduleStore store(job->problem(), job->backend(), job->placements());
    const std::optional<StoredResult> stored = options.cache ? store.find() : std::nullopt;
    TuneOptions own = options;
    own.schedule = job->placements();
    if (options.budget_seconds)
      own.budget_seconds =
          std::max(*options.budget_seconds - watch.seconds(), 0.0) * cycles / waiting;
    waiting = std::max(waiting - cycles, 1.0);
    const bool is_done = stored && !stored->tuned.budget_exhausted;
    if (stored) job->keep(job->plan_with(stored->tuned.schedule));
    if (is_done || cycles < kLeastShare * all || own.budget_seconds == 0) {
      tuned_count += static_cast<int>(stored.has_value());
      continue;
    }
    try {
      const Tuned tuned = tune(job->problem(), job->backend(), own, check_among_shards);
      ++tuned_count;
      if (stored && stored->tuned.report.cycles < tuned.report.cycles) continue;
      if (options.cache) store.save({tuned});
      job->keep(*tuned.report.plan);
    } catch (const Error& error) {
      const std::string cause = error.what();
      notes.push_back(fmt::format("{} is not tuned: {}", job->problem().algorithm.name(),
                                  cause.substr(0, cause.find('\n'))));
    }
  }
  GraphReport report = graph::emulate_plan(sized, plan, machine);
  report.notes = std::move(notes);
  report.notes.push_back(fmt::format(
      "{} of the {} distinct kernels are tuned, and checked against the float64 reference",
      tuned_count, jobs.size()));
  return report;
}

}  // namespace kintile
