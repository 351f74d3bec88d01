// Runs a schedule on seeded data, and compares it with the float64 reference.
#pragma once

#include "runtime/executable.h"

namespace kintile {

struct TrialData {
  std::vector<Array> inputs;
  Params params;  ///< One for each that has no default.
};

/// Floats lie around zero, and integers are valid for every gather.
TrialData make_trial_data(const Plan& plan, uint64_t seed);

/// Filled with NaN, so that an element that is never written cannot pass.
std::vector<Array> poisoned_outputs(const Executable& executable);

struct CheckResult {
  double max_error;
  bool passed;
  std::string method;
};

/// Compares every element if the reference is quick, and otherwise samples and whatever is not
/// finite.
CheckResult compare_with_reference(const Problem& problem, const TrialData& data,
                                   const std::vector<Array>& outputs, uint64_t seed);

/// A problem that is too large to run is first made smaller, and the method says so.
CheckResult check_on_data(const Plan& plan, uint64_t seed);

}  // namespace kintile
