#pragma once

#include <kintile/kernel.h>

#include <functional>

namespace kintile {

struct TuneOptions {
  /// Its calls are kept, and its open sizes and its stages without loops are tuned.
  std::optional<Schedule> schedule{};
  /// Once this is spent, the best so far is checked and returned.
  std::optional<double> budget_seconds{};
  /// For the data that candidates are run on.
  uint64_t seed = 0;
  /// If false, no stored result is read, and none is written.
  bool cache = true;
  /// Emulates the whole space, with block sizes that are powers of two.
  bool exhaustive = false;
  /// Gets a line of text now and then, on the calling thread.
  std::function<void(const std::string&)> progress{};
  /// The winner is checked on these inputs, at their own sizes, instead of on seeded data.
  std::vector<Array> check_inputs{};
  /// For the check. A param that is left out has its default, or else 0.5.
  Params check_params{};
};

struct RunnerUp {
  Schedule schedule;
  int64_t
      cycles;  ///< Emulated, or on the host measured. Over 8% behind, only the least it would take.
  bool extrapolated = false;  ///< As in Report.
};

struct Tuned {
  Schedule schedule;
  Report report{};
  Sizes sizes{};
  DType dtype = DType::F32;
  int64_t model_cycles = 0;
  int64_t candidates_modelled = 0;
  /// On the host and on a GPU, those that were timed.
  int64_t candidates_emulated = 0;
  /// The largest difference from the reference, over the reference's largest magnitude, or where
  /// terms cancel, over their size. NaN for a GPU preset, where nothing runs.
  double max_error = 0;
  double tuning_seconds = 0;
  bool cached = false;
  bool budget_exhausted = false;
  std::vector<RunnerUp> runners_up{};
  /// The model's cycles and the emulated or measured ones, of each candidate that ran to its end.
  std::vector<std::pair<int64_t, int64_t>> trials{};
  /// How the result was checked, and any candidate that was rejected.
  std::vector<std::string> notes{};
};

/// The report's page, with the search as well.
std::string to_html(const Tuned& tuned);

/// Finds the fastest schedule, checks it on data, and stores it for `compile`.
Tuned autotune(const Algorithm& algorithm, const Machine& machine, const Sizes& sizes = {},
               std::optional<DType> dtype = {}, const TuneOptions& options = {});

}  // namespace kintile
