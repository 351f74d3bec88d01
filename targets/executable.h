#pragma once

#include <kintile/report.h>

#include "compiler/memory/plan.h"

namespace kintile {

/// A Plan that is ready to run. Threads may share one.
class Executable {
 public:
  explicit Executable(Plan plan) : plan_(std::move(plan)) {}
  Executable(const Executable&) = delete;
  Executable& operator=(const Executable&) = delete;
  virtual ~Executable() = default;

  const Plan& plan() const { return plan_; }

  /// The arrays must have the Plan's shapes, types and strides.
  virtual void run(const std::vector<Array>& inputs, const std::vector<Array>& outputs,
                   const std::vector<double>& params) const = 0;

  /// The same, with a report. Unless a back end knows better, the run is timed.
  virtual Report profile(const std::vector<Array>& inputs, const std::vector<Array>& outputs,
                         const std::vector<double>& params) const;

  /// Row-major, and not initialised.
  std::vector<Array> new_outputs() const;

 protected:
  std::vector<Array> new_temporaries() const;

 private:
  Plan plan_;
};

/// The report of a run that took this long by the clock.
Report measured_report(const Plan& plan, double seconds);

}  // namespace kintile
