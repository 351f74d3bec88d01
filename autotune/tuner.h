#pragma once

#include <kintile/autotune.h>

#include "autotune/check.h"
#include "targets/backend.h"

namespace kintile {

using Checker = std::function<CheckResult(const Plan& plan, const TuneOptions& options)>;

/// `autotune` without the store. `check` decides whether a candidate's results are right.
Tuned tune(const Problem& problem, const Backend& backend, const TuneOptions& options,
           const Checker& check);

}  // namespace kintile
