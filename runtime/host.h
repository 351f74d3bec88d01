#pragma once

#include "codegen/runner.h"

namespace kintile {

/// Runs a Plan on this computer's cores. A thread takes whole tiles, and pauses one where it must
/// combine with others, so any mesh runs on any number of threads. `tensors` are the pipeline's.
void run_on_host(const Plan& plan, const PlanKernels& kernels, const std::vector<Array>& tensors,
                 std::span<const double> params);

}  // namespace kintile
