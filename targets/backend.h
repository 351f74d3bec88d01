// A back end is one folder beside this file, which implements Backend. runtime/backends.cpp picks
// one for each machine.
#pragma once

#include "cost/model.h"
#include "targets/executable.h"

namespace kintile {

class Backend : public Target, public CostModel {
 public:
  using Target::Target;

  /// Where the time of a run comes from: Measured or Emulated.
  virtual Report::Source timing() const = 0;
  bool is_measured() const { return timing() == Report::Source::Measured; }

  // These take a Plan that was made for this Target.
  virtual std::unique_ptr<Executable> build(Plan plan) const = 0;
  /// Writes what runs the Plan without Kintile, into a folder that exists.
  virtual void emit(const Plan& plan, const std::string& folder) const = 0;
};

inline const Backend& backend_of(const Plan& plan) {
  return dynamic_cast<const Backend&>(*plan.target);
}

inline Estimate model_plan(const Plan& plan) { return model_plan(backend_of(plan), plan); }

}  // namespace kintile
