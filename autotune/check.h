// Runs a schedule on data, and compares it with the float64 reference.
#pragma once

#include <kintile/autotune.h>

#include "autotune/comparison.h"

namespace kintile {

/// On the options' data, at its sizes; or else on seeded data, after making a problem that is too
/// large to run smaller. The method says which.
CheckResult check_on_data(const Plan& plan, const TuneOptions& options);

/// Otherwise the check is of a smaller problem.
bool is_quick_to_run(const Plan& plan);

}  // namespace kintile
