#include "autotune/tuner.h"

#include <cmath>

#include "autotune/device_trials.h"
#include "cost/report.h"
#include "dsl/signature.h"
#include "runtime/planner.h"
#include "runtime/store.h"
#include "targets/mesh/emulator.h"

namespace kintile {
namespace {

constexpr size_t kRunnersUp = 4;
constexpr size_t kMostRejections = 4;
constexpr size_t kMostKeptTrials = 200;

Effort effort_for(const TuneOptions& options, Progress& progress) {
  constexpr size_t kAll = 1'000'000;
  Effort effort = options.exhaustive ? Effort{kAll, kAll, 2, true} : Effort{48, 10, 8};
  // Half of the budget is left for trying the candidates.
  effort.proceed = [&progress](int64_t modelled) {
    progress.tell(fmt::format("modelled {} schedules", modelled));
    return progress.has_time(0.5);
  };
  return effort;
}

std::string one_line(const Schedule& schedule) {
  return join_as(
      schedule.data().directives,
      [](const Directive& directive) { return to_string(directive.call); }, ".");
}

Schedule kept_by(const Algorithm& algorithm, const TuneOptions& options) {
  return Planner(algorithm, options.schedule).given();
}

TrialData data_for_timing(const Plan& plan, const TuneOptions& options) {
  const Problem& problem = plan.problem;
  const bool is_given = !options.check_inputs.empty() &&
                        sizes_of_call(problem.algorithm, options.check_inputs) == problem.sizes;
  return is_given ? given_trial_data(problem, options.check_inputs, options.check_params)
                  : make_trial_data(plan, options.seed, options.check_params);
}

std::string check_note(const CheckResult& result) {
  return fmt::format("checked against the float64 reference on {}", result.method);
}

/// A stored result was checked on other data.
bool holds_on_given_data(Tuned& tuned, const TuneOptions& options) {
  if (options.check_inputs.empty() && options.check_params.empty()) return true;
  const CheckResult result = check_on_data(*tuned.report.plan, options);
  if (!result.passed) return false;
  tuned.max_error = result.max_error;
  if (std::ranges::count(tuned.notes, check_note(result)) == 0)
    tuned.notes.push_back(check_note(result));
  return true;
}

}  // namespace

Tuned tune(const Problem& problem, const Backend& backend, const TuneOptions& options,
           const Checker& check) {
  Progress progress(options);
  const Algorithm& algorithm = problem.algorithm;
  const Schedule kept = kept_by(algorithm, options);
  const SearchResult found =
      search_schedules(problem, backend, backend, kept, effort_for(options, progress));
  std::vector<Trial> trials = list_trials(algorithm, found);
  // If nothing fits, planning the first says why.
  if (trials[0].model_cycles == inf) make_plan(problem, backend, trials[0].schedule);
  // The result is then never worse than not tuning.
  const Schedule untuned = complete_schedule(problem, backend, backend, kept);
  const auto known = std::ranges::find(trials, untuned, &Trial::schedule);
  const Trial first =
      known == trials.end() ? Trial{untuned, trials[0].model_cycles, trials[0].steps} : *known;
  std::erase_if(trials, [&](const Trial& trial) { return trial.schedule == untuned; });
  trials.insert(trials.begin(), first);
  const bool can_run = backend.timing() != Report::Source::Modelled;
  // The check uses the same connection to the device.
  std::unique_ptr<DeviceTimer> timer;
  if (backend.is_measured()) {
    const TrialData data = data_for_timing(make_plan(problem, backend, untuned), options);
    timer = backend.device_timer(data.inputs, param_values(algorithm, data.params));
    timer ? race_trials(problem, backend, *timer, kept, trials, progress)
          : time_trials(problem, backend, data, trials, progress);
  } else if (can_run) {
    emulate_trials(problem, backend, kept, trials, progress, options.exhaustive);
  } else {
    model_trials(problem, backend, trials);
  }

  std::vector<std::string> notes;
  for (size_t rank = 0; rank < std::min(trials.size(), kMostRejections); ++rank) {
    progress.tell("checking the winner on data");
    const Trial& trial = trials[rank];
    const Plan plan = make_plan(problem, backend, trial.schedule);
    const Usage usage = trial.stopped ? mesh::emulate_plan(plan) : trial.usage;
    const CheckResult result = can_run ? check(plan, options) : CheckResult{NAN, true};
    if (!result.passed) {
      notes.push_back(fmt::format("rejected {}: its error is {:.2g} on {}",
                                  one_line(trial.schedule), result.max_error, result.method));
      continue;
    }
    notes.push_back(
        can_run ? check_note(result)
                : "chosen by the model alone: no schedule was run or checked, and none is stored");
    if (progress.ran_out()) notes.emplace_back("the budget ran out, so this is the best so far");
    Tuned tuned{
        .schedule = trial.schedule,
        .report = backend.is_measured()
                      ? measured_report(plan, trial.usage.cycles / backend.measured_clock_hz())
                      : make_report(plan, usage, backend.timing()),
        .sizes = problem.sizes,
        .dtype = problem.float_type,
        .model_cycles = std::llround(model_plan(plan).usage.cycles),
        .candidates_modelled = found.modelled,
        .candidates_emulated = can_run ? std::ssize(trials) : 0,
        .max_error = result.max_error,
        .tuning_seconds = progress.seconds(),
        .budget_exhausted = progress.ran_out(),
        .notes = notes};
    for (size_t other = rank + 1; other < std::min(trials.size(), rank + 1 + kRunnersUp); ++other) {
      tuned.runners_up.push_back({trials[other].schedule,
                                  std::llround(std::ceil(trials[other].usage.cycles)),
                                  trials[other].usage.extrapolated});
    }
    for (const Trial& other : std::span(trials).first(std::min(trials.size(), kMostKeptTrials))) {
      if (can_run && !other.stopped)
        tuned.trials.emplace_back(std::llround(other.model_cycles),
                                  std::llround(other.usage.cycles));
    }
    return tuned;
  }
  fail<RunError>(
      "no schedule of {} gives the reference's values in {}; if the formula needs data of a "
      "certain kind, give it as check_inputs\n  {}",
      algorithm.name(), to_string(problem.float_type), join(notes, "\n  "));
}

Tuned autotune(const Algorithm& algorithm, const Machine& machine, const Sizes& sizes,
               std::optional<DType> dtype, const TuneOptions& options) {
  if (options.budget_seconds && !(*options.budget_seconds >= 0)) {
    fail<ValueError>("the budget must be zero or more seconds, not {}", *options.budget_seconds);
  }
  const Stopwatch watch;
  const std::shared_ptr<const Backend> backend = backend_for(machine);
  const Problem problem = describe_problem(algorithm, machine, sizes, dtype);
  // Bad data are refused before the search, not after it.
  if (!options.check_inputs.empty()) given_trial_data(problem, options.check_inputs, {});
  param_values(algorithm, trial_params(algorithm, options.check_params));
  if (!options.cache || backend->timing() == Report::Source::Modelled)
    return tune(problem, *backend, options, check_on_data);

  const ScheduleStore store(problem, *backend, kept_by(algorithm, options));
  std::optional<StoredResult> stored = store.find();
  const bool is_whole = stored && !stored->tuned.budget_exhausted;
  if (is_whole && (stored->exhaustive || !options.exhaustive)) {
    Tuned& known = stored->tuned;
    known.report.plan = std::make_shared<const Plan>(make_plan(problem, *backend, known.schedule));
    const bool holds = holds_on_given_data(known, options);
    known.tuning_seconds = watch.seconds();
    if (holds) return known;
  }
  Tuned tuned = tune(problem, *backend, options, check_on_data);
  // A search that was cut short must not replace a better result.
  if (!stored || !tuned.budget_exhausted ||
      (!is_whole && tuned.report.cycles < stored->tuned.report.cycles))
    store.save({tuned, options.exhaustive});
  return tuned;
}

}  // namespace kintile
