#pragma once

#include <deque>

#include "autotune/trials.h"

namespace kintile {

inline constexpr size_t kMostTrials = 96;

/// Chooses which trials to run next. The model errs alike on schedules that are alike, so each
/// family's estimates are corrected by what its members have shown, and untried families get a
/// turn.
class Picker {
 public:
  /// Of `trials`, which may grow. It takes at most `most_steps` of emulation.
  Picker(const std::vector<Trial>& trials, bool every_one, double most_steps = inf);

  /// Up to `count` more, but none once `most_in_all` have been taken.
  std::vector<size_t> take(size_t count, size_t most_in_all);
  /// Puts the trials that were added since in the place of those that wait.
  void restart();
  /// Takes note of a trial's result.
  void learn(size_t at);
  double best_cycles() const { return best_; }

 private:
  struct Family {
    int tries = 0;
    std::optional<double> correction;
    std::vector<size_t> losers;
    Family* kin = nullptr;  ///< All the families that distribute the same dims.
  };

  double promise(size_t at) const;
  /// True if one of its loads alone would lose, or it has more of each than a relative that lost.
  bool cannot_win(size_t at) const;

  const std::vector<Trial>& trials_;
  bool every_one_;
  double most_steps_;
  /// Schedules with one estimate are mostly one schedule, spelt in several ways.
  std::map<double, int> tries_by_estimate_;
  std::map<std::string, Family> families_, kins_;
  std::vector<Family*> family_of_;
  std::deque<size_t> waiting_;
  size_t taken_ = 0;
  double steps_ = 0;
  double best_ = inf;
  double best_correction_ = 1;  ///< Of the best trial. It stands in for untried families.
};

}  // namespace kintile
