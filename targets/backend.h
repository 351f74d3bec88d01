// A back end is one folder beside this file, which implements Backend. runtime/backends.cpp picks
// one for each machine.
#pragma once

#include "cost/model.h"
#include "targets/executable.h"

namespace kintile {

/// Times plans on a device that has its own clock and its own copy of the inputs.
class DeviceTimer {
 public:
  virtual ~DeviceTimer() = default;
  /// The seconds of each. They are infinite if it does not fit the device, or if it is not the
  /// first and was not reached in `most_seconds`.
  virtual std::vector<double> time(const std::vector<Plan>& plans, double most_seconds) = 0;
};

class Backend : public Target, public CostModel {
 public:
  using Target::Target;

  /// Where the time of a run comes from: Modelled if its plans cannot run here.
  virtual Report::Source timing() const = 0;
  bool is_measured() const { return timing() == Report::Source::Measured; }

  // These take a Plan that was made for this Target.
  virtual std::unique_ptr<Executable> build(Plan plan) const = 0;
  /// Writes what runs the Plan without Kintile, into a folder that exists.
  virtual void emit(const Plan& plan, const std::string& folder) const = 0;

  /// Null where the host's clock times a run.
  virtual std::unique_ptr<DeviceTimer> device_timer(const std::vector<Array>& /*inputs*/,
                                                    const std::vector<double>& /*params*/) const {
    return nullptr;
  }
};

inline const Backend& backend_of(const Plan& plan) {
  return dynamic_cast<const Backend&>(*plan.target);
}

inline Estimate model_plan(const Plan& plan) { return model_plan(backend_of(plan), plan); }

}  // namespace kintile
