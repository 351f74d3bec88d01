// Times the best candidates of the model: in the emulator, or on the host's cores.
#pragma once

#include <kintile/autotune.h>

#include "autotune/trial_data.h"
#include "compiler/pipeline.h"
#include "search/search.h"
#include "support/stopwatch.h"
#include "targets/backend.h"

namespace kintile {

struct Trial {
  Schedule schedule;
  double model_cycles;
  double steps;
  Loads loads{};
  /// It was stopped once it was sure to lose, and its cycles are only the least that it would take.
  bool stopped = false;
  /// Infinite cycles until it has been timed.
  Usage usage{.cycles = inf};
};

/// The time that a search has left, and where it tells how it is going.
class Progress {
 public:
  explicit Progress(const TuneOptions& options) : options_(options) {}

  double seconds() const { return watch_.seconds(); }
  /// False once this share of the budget is spent.
  bool has_time(double share = 1);
  /// Of the budget, or of `most` if that is less.
  double seconds_left(double most) const {
    return std::min(most, options_.budget_seconds.value_or(inf)) - seconds();
  }
  bool ran_out() const { return ran_out_; }
  void tell(const std::string& text) const;

 private:
  const TuneOptions& options_;
  Stopwatch watch_;
  bool ran_out_ = false;
};

/// Whole schedules, best first by the model: the best of each staging, and that with one stage
/// changed.
std::vector<Trial> list_trials(const Algorithm& algorithm, const SearchResult& found);

// Each leaves the trials that it timed, fastest first. The first is always timed.
/// Unless `every_one`, it takes those that promise most, for a fixed amount of emulation. Then it
/// tries the neighbours of the best, within what `kept` leaves open.
void emulate_trials(const Problem& problem, const Backend& backend, const Schedule& kept,
                    std::vector<Trial>& trials, Progress& progress, bool every_one);
/// Runs them in turns, and drops the slow ones early.
void time_trials(const Problem& problem, const Backend& backend, const TrialData& data,
                 std::vector<Trial>& trials, Progress& progress);
/// For a machine that cannot run them, their times are the model's.
void model_trials(const Problem& problem, const Backend& backend, std::vector<Trial>& trials);

}  // namespace kintile
