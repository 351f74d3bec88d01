#pragma once

#include <kintile/report.h>

#include "machine/usage.h"
#include "targets/cpu/runner.h"

namespace kintile {

/// A Plan with its kernels compiled.
class Executable {
 public:
  explicit Executable(Plan plan) : plan_(std::move(plan)), kernels_(plan_) {}

  const Plan& plan() const { return plan_; }
  const PlanKernels& kernels() const { return kernels_; }

  /// The arrays must have the Plan's shapes, types and strides. Returns the emulator's usage, or on
  /// the host none.
  Usage run(const std::vector<Array>& inputs, const std::vector<Array>& outputs,
            const std::vector<double>& params) const;

  /// The same, with a report: emulated on a mesh, and timed on the host.
  Report profile(const std::vector<Array>& inputs, const std::vector<Array>& outputs,
                 const std::vector<double>& params) const;

  /// Row-major, and not initialised.
  std::vector<Array> new_outputs() const;

 private:
  Plan plan_;
  PlanKernels kernels_;
};

/// The report of a run on the host that took this long.
Report measured_report(const Plan& plan, double seconds);

}  // namespace kintile
