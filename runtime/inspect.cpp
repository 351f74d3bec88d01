#include <kintile/kernel.h>

#include "cost/report.h"
#include "runtime/planner.h"
#include "support/files.h"
#include "targets/mesh/emulator.h"

namespace kintile {
namespace {

Plan plan_for(const Algorithm& algorithm, const Machine& machine,
              const std::optional<Schedule>& schedule, const Sizes& sizes,
              std::optional<DType> dtype) {
  return Planner(algorithm, schedule)
      .plan(describe_problem(algorithm, machine, sizes, dtype), *backend_for(machine));
}

}  // namespace

Report estimate(const Algorithm& algorithm, const Machine& machine,
                const std::optional<Schedule>& schedule, const Sizes& sizes,
                std::optional<DType> dtype) {
  const Plan plan = plan_for(algorithm, machine, schedule, sizes, dtype);
  return make_report(plan, model_plan(plan).usage, Report::Source::Modelled);
}

Report emulate(const Algorithm& algorithm, const Machine& machine,
               const std::optional<Schedule>& schedule, const Sizes& sizes,
               std::optional<DType> dtype) {
  const Plan plan = plan_for(algorithm, machine, schedule, sizes, dtype);
  if (plan.traits().grid_of_blocks) {
    fail<ValueError>("there is no emulator for {}; estimate gives the model's time",
                     machine.name());
  }
  return make_report(plan, mesh::emulate_plan(plan), Report::Source::Emulated);
}

std::string lower(const Algorithm& algorithm, const Machine& machine,
                  const std::optional<Schedule>& schedule, const Sizes& sizes,
                  std::optional<DType> dtype) {
  return to_string(plan_for(algorithm, machine, schedule, sizes, dtype));
}

void emit(const std::string& folder, const std::string& target, const Algorithm& algorithm,
          const Machine& machine, const std::optional<Schedule>& schedule, const Sizes& sizes,
          std::optional<DType> dtype) {
  const std::shared_ptr<const Backend> backend = backend_for(machine, target);
  // A target with limits of its own passes over a stored schedule that is past them.
  const Plan own =
      Planner(algorithm, schedule)
          .plan(describe_problem(algorithm, machine, sizes, dtype),
                backend->traits().exports_fixed_blocks ? *backend : *backend_for(machine));
  prepare_folder(folder);
  backend->emit(make_plan(own.problem, *backend, own.schedule), folder);
}

}  // namespace kintile
