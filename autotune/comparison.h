// Compares a kernel's outputs with the float64 reference.
#pragma once

#include "autotune/trial_data.h"

namespace kintile {

struct CheckResult {
  /// Infinite where one side is finite and the other is not.
  double max_error;
  bool passed;
  std::string method;
  /// Every value that was compared of some output is NaN or infinite, so passing says little.
  bool is_vacuous = false;
};

/// Compares every element if the reference is quick, and otherwise samples and whatever is not
/// finite.
CheckResult compare_with_reference(const Problem& problem, const TrialData& data,
                                   const std::vector<Array>& outputs, uint64_t seed);

}  // namespace kintile
