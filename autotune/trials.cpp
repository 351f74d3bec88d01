#include "autotune/trials.h"

#include <future>

#include "autotune/neighbours.h"
#include "autotune/picker.h"
#include "dsl/signature.h"
#include "targets/mesh/emulator.h"

namespace kintile {
namespace {

void keep_timed(std::vector<Trial>& trials) {
  std::erase_if(trials, [](const Trial& trial) { return trial.usage.cycles == inf; });
  std::ranges::stable_sort(trials, {}, [](const Trial& trial) { return trial.usage.cycles; });
}

/// Runs `attempt`. A candidate that turns out not to fit is passed over, unless it is the first.
template <typename Attempt>
void unless_unfit(bool is_first, Attempt attempt) {
  try {
    attempt();
  } catch (const FitError&) {
    if (is_first) throw;
  }
}

}  // namespace

bool Progress::has_time(double share) {
  const bool spent = options_.budget_seconds && seconds() > share * *options_.budget_seconds;
  ran_out_ |= spent;
  return !spent;
}

void Progress::tell(const std::string& text) const {
  if (options_.progress) options_.progress(text);
}

std::vector<Trial> list_trials(const Algorithm& algorithm, const SearchResult& found) {
  std::vector<Trial> trials;
  for (const Staging& staging : found.stagings) {
    std::vector<size_t> choice(staging.stages.size());
    const auto add = [&] {
      Trial& trial = trials.emplace_back(Trial{staging.schedule(algorithm, choice), 0, 0});
      for (size_t stage = 0; stage < choice.size(); ++stage) {
        trial.model_cycles += staging.stages[stage][choice[stage]].cycles;
        const Candidate& candidate = staging.stages[stage][choice[stage]];
        trial.steps += candidate.steps;
        std::ranges::transform(trial.loads, candidate.loads, trial.loads.begin(), std::plus());
      }
    };
    add();
    for (size_t stage = 0; stage < choice.size(); ++stage) {
      while (++choice[stage] < staging.stages[stage].size()) add();
      choice[stage] = 0;
    }
  }
  std::ranges::stable_sort(trials, {}, &Trial::model_cycles);
  return trials;
}

void emulate_trials(const Problem& problem, const Backend& backend, const Schedule& kept,
                    std::vector<Trial>& trials, Progress& progress, bool every_one) {
  // Batches have one size on every computer, so that the result does not depend on its cores.
  constexpr size_t kBatch = 4;
  // Those that come near are run to their end, as they correct the model for their families.
  constexpr double kNear = 1.08;
  constexpr size_t kMostWalks = 5;
  // Short runs cost little, and a larger mesh has more ways to make them.
  const size_t rounds =
      trials[0].model_cycles < kShortCycles ? std::clamp(backend.spec().live_count() / 3, 1, 4) : 1;
  const size_t most_trials = rounds * kMostTrials;
  // A few seconds' worth; a run on a large mesh is worth more.
  const double most_steps = std::clamp(2e4 * backend.spec().live_count(), 8e6, 2e7);
  Picker picker(trials, every_one, most_steps);
  const auto emulate = [&](size_t at) {
    unless_unfit(at == 0, [&] {
      Trial& trial = trials[at];
      const double limit = kNear * picker.best_cycles();
      trial.usage =
          mesh::emulate_plan(make_plan(problem, backend, trial.schedule), {.most_cycles = limit});
      trial.stopped = trial.usage.cycles > limit;
    });
  };
  size_t done = 0;
  const auto emulate_up_to = [&](size_t most_in_all) {
    while (done == 0 || progress.has_time()) {
      progress.tell(fmt::format("emulated {} candidates", done));
      const std::vector<size_t> batch = picker.take(kBatch, most_in_all);
      if (batch.empty()) return;
      std::vector<std::future<void>> others;
      for (size_t at = 1; at < batch.size(); ++at)
        others.push_back(std::async(std::launch::async, emulate, batch[at]));
      emulate(batch[0]);
      for (std::future<void>& other : others) other.get();
      for (const size_t at : batch) picker.learn(at);
      done += batch.size();
    }
  };
  emulate_up_to(most_trials / 2);

  // The model cannot tell close schedules apart, so the emulator walks downhill from the best.
  std::set<double> visited;
  while (visited.size() < rounds * kMostWalks && (every_one || done < most_trials) &&
         progress.has_time()) {
    const auto unvisited = [&](const Trial& trial) {
      return visited.contains(trial.usage.cycles) ? inf : trial.usage.cycles;
    };
    const Trial from = std::ranges::min(trials, {}, unvisited);
    if (unvisited(from) > kNear * picker.best_cycles()) break;
    visited.insert(from.usage.cycles);
    for (const Trial& near : neighbours_of(make_plan(problem, backend, from.schedule), kept)) {
      const auto was_run = [&](const Trial& trial) {
        return trial.usage.cycles < inf && trial.schedule == near.schedule;
      };
      if (std::ranges::none_of(trials, was_run)) trials.push_back(near);
    }
    picker.restart();
    emulate_up_to(most_trials);
  }
  keep_timed(trials);
}

void model_trials(const Problem& problem, const Backend& backend, std::vector<Trial>& trials) {
  constexpr size_t kMostModelled = 8;
  for (size_t at = 0; at < std::min(trials.size(), kMostModelled); ++at) {
    unless_unfit(at == 0, [&] {
      trials[at].usage = model_plan(make_plan(problem, backend, trials[at].schedule)).usage;
    });
  }
  keep_timed(trials);
}

void time_trials(const Problem& problem, const Backend& backend, const TrialData& data,
                 std::vector<Trial>& trials, Progress& progress) {
  constexpr double kMostSeconds = 20;
  constexpr double kLeastSampleSeconds = 0.01;
  /// After each round, a candidate stays only if it is within this of the best.
  constexpr std::array kMargins{1.5, 1.25, 1.15, 1.1, 1.06, 1.04, 1.03, 1.02};
  constexpr size_t kMostTimed = 32;
  std::vector<Trial> chosen;
  for (const size_t at : Picker(trials, false).take(kMostTimed, kMostTimed))
    chosen.push_back(trials[at]);
  trials = std::move(chosen);
  std::vector<std::unique_ptr<Executable>> executables(trials.size());
  const std::vector<double> params = param_values(problem.algorithm, data.params);
  std::vector<Array> outputs;
  double best = inf;
  for (size_t round = 0; round < kMargins.size(); ++round) {
    for (size_t at = 0; at < trials.size(); ++at) {
      if (best < inf && (!progress.has_time() || progress.seconds() > kMostSeconds)) break;
      progress.tell(
          fmt::format("timing candidate {} of {}, round {}", at + 1, trials.size(), round + 1));
      if (round == 0)
        unless_unfit(at == 0, [&] {
          executables[at] = backend.build(make_plan(problem, backend, trials[at].schedule));
        });
      if (!executables[at]) continue;
      if (outputs.empty()) outputs = poisoned_outputs(*executables[at]);
      double& cycles = trials[at].usage.cycles;
      for (const Stopwatch sample; sample.seconds() < kLeastSampleSeconds;) {
        const Stopwatch watch;
        executables[at]->run(data.inputs, outputs, params);
        cycles = std::min(cycles, watch.seconds() * backend.measured_clock_hz());
      }
      best = std::min(best, cycles);
    }
    for (size_t at = 0; at < trials.size(); ++at) {
      if (trials[at].usage.cycles > kMargins[round] * best) executables[at].reset();
    }
  }
  keep_timed(trials);
}

}  // namespace kintile
