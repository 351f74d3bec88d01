#include "autotune/device_trials.h"

#include "autotune/neighbours.h"
#include "autotune/picker.h"
#include "search/candidates.h"

namespace kintile {
namespace {

/// Stages run one after another, so the best change to each can be had together.
Schedule with_best_stages(const Trial& base, const std::vector<Trial>& timed) {
  const ScheduleParts start = split_schedule(base.schedule);
  const auto text = [](const Directives& calls) {
    return join_as(calls, [](const Directive& call) { return to_string(call.call); });
  };
  Staging staging{.placements = start.placements};
  for (const auto& [func, calls] : start.stages) {
    Candidate best{calls, base.usage.cycles};
    for (const Trial& trial : timed) {
      const auto stages = split_schedule(trial.schedule).stages;
      const auto is_kept = [&, &changed = func](const auto& ours, const auto& theirs) {
        return ours.first == theirs.first &&
               (ours.first == changed || text(ours.second) == text(theirs.second));
      };
      if (trial.usage.cycles < best.cycles && std::ranges::equal(start.stages, stages, is_kept))
        best = {stages.at(func), trial.usage.cycles};
    }
    staging.funcs.push_back(func);
    staging.stages.push_back({best});
  }
  return staging.schedule(base.schedule.data().algorithm, std::vector<size_t>(start.stages.size()));
}

class Race {
 public:
  Race(const Problem& problem, const Backend& backend, DeviceTimer& timer, Progress& progress)
      : problem_(problem), backend_(backend), timer_(timer), progress_(progress) {}

  /// The leader runs again beside those that are new. False if there are none, or no time is left.
  bool run(std::vector<Trial> entrants) {
    /// With Python's start and the check of the winner, a search then ends within a minute.
    constexpr double kMostSeconds = 32;
    constexpr size_t kMostEntrants = 32;
    const double left = progress_.seconds_left(kMostSeconds);
    std::erase_if(entrants, [&](const Trial& trial) {
      return std::ranges::count(timed, trial.schedule, &Trial::schedule) > 0;
    });
    if (!timed.empty()) {
      if (entrants.empty() || !progress_.has_time() || left <= 0) return false;
      entrants.insert(entrants.begin(), timed[0]);
    }
    std::vector<Plan> plans;
    std::vector<Trial> running;
    for (const Trial& trial : entrants) {
      OrRefusal<Plan> plan = try_plan(problem_, backend_, trial.schedule);
      if ((!plan && !plans.empty()) || plans.size() == kMostEntrants) continue;
      plans.push_back(std::move(plan).or_raise());
      running.push_back(trial);
    }
    progress_.tell(fmt::format("timed {} candidates; compiling {}", timed.size(), plans.size()));
    const std::vector<double> seconds = timer_.time(plans, left);
    // A card's clock drifts, so earlier times are brought to this round's by the leader's two.
    const double hz = backend_.measured_clock_hz();
    const double drift = timed.empty() ? 1 : seconds[0] * hz / timed[0].usage.cycles;
    for (Trial& trial : timed) trial.usage.cycles *= drift;
    for (size_t at = timed.empty() ? 0 : 1; at < running.size(); ++at) {
      running[at].usage.cycles = seconds[at] * hz;
      if (seconds[at] < inf) timed.push_back(running[at]);
    }
    if (timed.empty())
      fail<RunError>("no schedule of {} fits the device", problem_.algorithm.name());
    std::ranges::stable_sort(timed, {}, [](const Trial& trial) { return trial.usage.cycles; });
    return true;
  }

  std::vector<Trial> timed;

 private:
  const Problem& problem_;
  const Backend& backend_;
  DeviceTimer& timer_;
  Progress& progress_;
};

}  // namespace

void race_trials(const Problem& problem, const Backend& backend, DeviceTimer& timer,
                 const Schedule& kept, std::vector<Trial>& trials, Progress& progress) {
  constexpr size_t kFromModel = 32;
  constexpr int kMostWalks = 3;
  Race race(problem, backend, timer, progress);
  std::vector<Trial> entrants;
  for (const size_t at : Picker(trials, false).take(kFromModel, kFromModel))
    entrants.push_back(trials[at]);
  race.run(entrants);
  Trial base = *std::ranges::min_element(race.timed, {}, &Trial::model_cycles);
  for (int walk = 0; walk <= kMostWalks; ++walk) {
    if (OrRefusal<Plan> merged = try_plan(problem, backend, with_best_stages(base, race.timed))) {
      const Estimate estimate = model_plan(*merged);
      race.run({{merged->schedule, estimate.usage.cycles, estimate.steps}});
    }
    if (walk == kMostWalks) break;
    base = race.timed[0];
    entrants = neighbours_of(make_plan(problem, backend, base.schedule), kept);
    std::ranges::stable_sort(entrants, {}, &Trial::model_cycles);
    if (!race.run(entrants)) break;
  }
  trials = std::move(race.timed);
}

}  // namespace kintile
