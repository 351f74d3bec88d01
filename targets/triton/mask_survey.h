// Finds the test of a mask on data that can be made for all of a loop's blocks before it starts.
#pragma once

#include "targets/triton/scope.h"

namespace kintile::triton {

struct MaskSurvey {
  int skip;  ///< The position of the SkipUnless.
  const Compute* count;
  /// The positions of the instructions in the loop that the count needs, in order.
  std::vector<int> inputs;
  /// How many indices of the loop's variable it tests at a time.
  int64_t lanes;
  /// The data is a table of what is visible, and no bound, so blocks are still worth testing.
  bool expects_holes;
};

std::optional<MaskSurvey> survey_of(const KernelScope& scope, const For& loop);

}  // namespace kintile::triton
