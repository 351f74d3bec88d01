#pragma once

#include "targets/cpu/runner.h"

namespace kintile {

/// Runs a Plan on this computer's cores. A thread takes whole tiles, and pauses one where it must
/// combine with others, so any mesh runs on any number of threads. `tensors` are the addresses of
/// the pipeline's.
void run_on_host(const Plan& plan, const PlanKernels& kernels, std::span<const int64_t> tensors,
                 std::span<const double> params);

}  // namespace kintile
