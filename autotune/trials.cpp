#include "autotune/trials.h"

#include <deque>
#include <future>

#include "autotune/check.h"
#include "dsl/signature.h"
#include "emulator/emulator.h"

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

/// Chooses which trials to run next. The model errs alike on schedules that are alike, so each
/// family's estimates are corrected by what its members have shown, and untried families get a
/// turn.
class Picker {
 public:
  Picker(const std::vector<Trial>& trials, bool every_one)
      : trials_(trials), every_one_(every_one) {
    for (size_t at = 0; at < trials.size(); ++at) {
      const auto shape = [](const Directive& call) {
        return call.as<TileCall>()    ? call.as<TileCall>()->dim
               : call.as<FetchCall>() ? ""
                                      : to_string(call.call);
      };
      family_of_.push_back(&families_[join_as(trials[at].schedule.data().directives, shape, "")]);
      waiting_.push_back(at);
    }
  }

  std::vector<size_t> take(size_t count) {
    constexpr size_t kMostTrials = 96;
    constexpr double kMostSteps = 8e6;
    constexpr double kMargin = 1.15;
    std::vector<size_t> batch;
    while (batch.size() < count && !waiting_.empty() && (every_one_ || taken_ < kMostTrials)) {
      const bool in_order = taken_ == 0 || every_one_;
      const auto next =
          in_order ? waiting_.begin()
                   : std::ranges::min_element(waiting_, {}, [&](size_t at) { return promise(at); });
      const size_t at = *next;
      waiting_.erase(next);
      if (!in_order && promise(at) > kMargin * best_) break;
      if (!in_order && steps_ + trials_[at].steps > kMostSteps) continue;
      steps_ += trials_[at].steps;
      ++family_of_[at]->tries;
      ++taken_;
      batch.push_back(at);
    }
    return batch;
  }

  void learn(size_t at) {
    const Trial& trial = trials_[at];
    best_ = std::min(best_, trial.usage.cycles);
    std::optional<double>& correction = family_of_[at]->correction;
    correction =
        std::min(correction.value_or(inf), trial.usage.cycles / std::max(trial.model_cycles, 1.0));
  }

 private:
  struct Family {
    int tries = 0;
    std::optional<double> correction;
  };

  double promise(size_t at) const {
    constexpr double kHope = 0.97;
    constexpr double kWearEachTry = 0.003;
    const Family& family = *family_of_[at];
    return trials_[at].model_cycles * family.correction.value_or(family.tries == 0 ? kHope : 1) *
           (1 + kWearEachTry * family.tries);
  }

  const std::vector<Trial>& trials_;
  bool every_one_;
  std::map<std::string, Family> families_;
  std::vector<Family*> family_of_;
  std::deque<size_t> waiting_;
  size_t taken_ = 0;
  double steps_ = 0;
  double best_ = inf;
};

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
        trial.steps += staging.stages[stage][choice[stage]].steps;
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

void emulate_trials(const Problem& problem, const Machine& machine, std::vector<Trial>& trials,
                    Progress& progress, bool every_one) {
  // Batches have one size on every computer, so that the result does not depend on its cores.
  constexpr size_t kBatch = 4;
  const auto emulate = [&](size_t at) {
    unless_unfit(at == 0, [&] {
      trials[at].usage = emulate_plan(make_plan(problem, machine, trials[at].schedule), nullptr);
    });
  };
  Picker picker(trials, every_one);
  for (size_t done = 0; done == 0 || progress.has_time();) {
    progress.tell(fmt::format("emulated {} candidates", done));
    const std::vector<size_t> batch = picker.take(kBatch);
    if (batch.empty()) break;
    std::vector<std::future<void>> others;
    for (size_t at = 1; at < batch.size(); ++at)
      others.push_back(std::async(std::launch::async, emulate, batch[at]));
    emulate(batch[0]);
    for (std::future<void>& other : others) other.get();
    for (const size_t at : batch) picker.learn(at);
    done += batch.size();
  }
  keep_timed(trials);
}

void time_trials(const Problem& problem, const Machine& machine, std::vector<Trial>& trials,
                 Progress& progress, uint64_t seed) {
  constexpr double kMostSeconds = 20;
  constexpr double kLeastSampleSeconds = 0.01;
  /// After each round, a candidate stays only if it is within this of the best.
  constexpr std::array kMargins{1.5, 1.25, 1.15, 1.1, 1.06, 1.04, 1.03, 1.02};
  constexpr size_t kMostTrials = 32;
  std::vector<Trial> chosen;
  for (const size_t at : Picker(trials, false).take(kMostTrials)) chosen.push_back(trials[at]);
  trials = std::move(chosen);
  std::vector<std::optional<Executable>> executables(trials.size());
  const TrialData data = make_trial_data(make_plan(problem, machine, trials[0].schedule), seed);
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
          executables[at].emplace(make_plan(problem, machine, trials[at].schedule));
        });
      if (!executables[at]) continue;
      if (outputs.empty()) outputs = poisoned_outputs(*executables[at]);
      double& cycles = trials[at].usage.cycles;
      for (const Stopwatch sample; sample.seconds() < kLeastSampleSeconds;) {
        const Stopwatch watch;
        executables[at]->run(data.inputs, outputs, params);
        cycles = std::min(cycles, watch.seconds() * host_clock_hz());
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
