// The data that the tuner runs candidates on.
#pragma once

#include "targets/executable.h"

namespace kintile {

struct TrialData {
  std::vector<Array> inputs;
  Params params;  ///< One for each that has no default.
};

/// Where seeded floats lie.
struct DataRange {
  double low = -2;
  double high = 2;
};

/// Adds a value for each param that has none, and no default.
Params trial_params(const Algorithm& algorithm, Params params);

/// Integers are valid for every gather that takes them as they are.
TrialData make_trial_data(const Plan& plan, uint64_t seed, const Params& given = {},
                          DataRange range = {});

/// The user's arrays, copied to row-major ones. Their float type must be the problem's.
TrialData given_trial_data(const Problem& problem, const std::vector<Array>& inputs,
                           const Params& params);

/// Filled with NaN, so that an element that is never written cannot pass.
std::vector<Array> poisoned_outputs(const Executable& executable);

}  // namespace kintile
