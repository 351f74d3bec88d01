#include "autotune/picker.h"

namespace kintile {
namespace {

/// A long run may skip ahead, and then costs less than its steps say.
double hoped_steps(const Trial& trial) {
  constexpr double kLongRunSteps = 7e5;
  return std::min(trial.steps, std::max(kLongRunSteps, trial.steps / 4));
}

}  // namespace

Picker::Picker(const std::vector<Trial>& trials, bool every_one, double most_steps)
    : trials_(trials), every_one_(every_one), most_steps_(most_steps) {
  restart();
}

void Picker::restart() {
  const auto shape = [](const Directive& call) {
    return call.as<TileCall>()    ? call.as<TileCall>()->dim
           : call.as<FetchCall>() ? ""
                                  : to_string(call.call);
  };
  waiting_.clear();
  for (size_t at = family_of_.size(); at < trials_.size(); ++at) {
    family_of_.push_back(&families_[join_as(trials_[at].schedule.data().directives, shape, "")]);
    std::set<std::string> dims;
    for (const Directive& call : trials_[at].schedule.data().directives) {
      if (const auto* spread = call.as<DistributeCall>())
        dims.insert(spread->dims.begin(), spread->dims.end());
    }
    family_of_.back()->kin = &kins_[join_as(dims, std::identity())];
    waiting_.push_back(at);
  }
}

std::vector<size_t> Picker::take(size_t count, size_t most_in_all) {
  constexpr double kMargin = 1.2;
  constexpr double kFewSteps = 3e5;
  // What is left of the steps goes with what is left of the trials.
  const double most_steps = most_steps_ * static_cast<double>(most_in_all) / kMostTrials;
  std::vector<size_t> batch;
  while (batch.size() < count && !waiting_.empty() && (every_one_ || taken_ < most_in_all)) {
    const bool in_order = taken_ == 0 || every_one_;
    const auto next =
        in_order ? waiting_.begin()
                 : std::ranges::min_element(waiting_, {}, [&](size_t at) { return promise(at); });
    const size_t at = *next;
    waiting_.erase(next);
    const double steps = hoped_steps(trials_[at]);
    if (!in_order && steps_ > kFewSteps && promise(at) > kMargin * best_) break;
    if (!in_order && (steps_ + steps > most_steps || cannot_win(at))) continue;
    steps_ += steps;
    ++family_of_[at]->tries;
    ++tries_by_estimate_[trials_[at].model_cycles];
    ++taken_;
    batch.push_back(at);
  }
  return batch;
}

void Picker::learn(size_t at) {
  constexpr double kClearLoss = 1.05;
  const Trial& trial = trials_[at];
  Family& family = *family_of_[at];
  if (!trial.usage.extrapolated && !trial.stopped) steps_ += trial.steps - hoped_steps(trial);
  const double correction = trial.usage.cycles / std::max(trial.model_cycles, 1.0);
  if (trial.usage.cycles < best_) best_correction_ = correction;
  best_ = std::min(best_, trial.usage.cycles);
  for (Family* own : {&family, family.kin})
    own->correction = std::min(own->correction.value_or(inf), correction);
  if (trial.model_cycles > kClearLoss * best_ && trial.usage.cycles > kClearLoss * best_)
    family.losers.push_back(at);
}

double Picker::promise(size_t at) const {
  constexpr double kHope = 0.97;
  constexpr double kWearEachTry = 0.003;
  constexpr double kWearEachTwin = 0.04;
  const Family& family = *family_of_[at];
  // An error that is much larger than usual is likely to be the kin's own.
  constexpr double kUsualError = 1.1;
  const double usual =
      best_correction_ < kUsualError ? best_correction_ : family.kin->correction.value_or(1);
  const auto twins = tries_by_estimate_.find(trials_[at].model_cycles);
  return trials_[at].model_cycles *
         family.correction.value_or(usual * (family.tries == 0 ? kHope : 1)) *
         (1 + kWearEachTry * family.tries +
          (twins == tries_by_estimate_.end() ? 0 : kWearEachTwin * twins->second));
}

bool Picker::cannot_win(size_t at) const {
  const Trial& trial = trials_[at];
  const double heaviest = std::ranges::max(trial.loads);
  const auto dominates = [&](size_t other) {
    return trials_[other].model_cycles < trial.model_cycles &&
           std::ranges::equal(trials_[other].loads, trial.loads, std::less_equal());
  };
  return heaviest >= best_ ||
         (heaviest > 0 && std::ranges::any_of(family_of_[at]->losers, dominates));
}

}  // namespace kintile
