// What kintile/_torch/gpu.py needs of the core, which plans for a GPU but cannot run on one.
#include "python/bindings/gpu.h"

#include "cost/report.h"
#include "runtime/planner.h"
#include "runtime/store.h"
#include "support/cache_dir.h"

namespace kintile::python {
namespace {

Plan plan_of(const Algorithm& algorithm, const Machine& machine, py::handle schedule,
             const Sizes& sizes, py::handle dtype) {
  return without_gil(
      [&, given = to_schedule(schedule, [&] { return algorithm; }), type = to_dtype(dtype)] {
        return Planner(algorithm, given)
            .plan(describe_problem(algorithm, machine, sizes, type), *backend_for(machine));
      });
}

Schedule chosen_schedule(const Algorithm& algorithm, const Machine& machine, py::handle schedule,
                         const Sizes& sizes, py::handle dtype) {
  return plan_of(algorithm, machine, schedule, sizes, dtype).schedule;
}

Report timed_report(const Algorithm& algorithm, const Machine& machine, py::handle schedule,
                    const Sizes& sizes, py::handle dtype, double seconds) {
  const Plan plan = plan_of(algorithm, machine, schedule, sizes, dtype);
  Usage usage = model_plan(plan).usage;
  usage.cycles = seconds * machine.spec().clock_hz;
  // Made as a measured report, it would count the host's cycles.
  Report report = make_report(plan, usage, Report::Source::Modelled);
  report.source = Report::Source::Measured;
  return report;
}

}  // namespace

void bind_gpu(py::module_& module) {
  module.def("runs_in_triton",
             [](const Machine& machine) { return backend_for(machine)->traits().grid_of_blocks; });
  module.def("chosen_schedule", chosen_schedule);
  module.def("timed_report", timed_report);
  module.def("store_generation", ScheduleStore::generation);
  module.def("cache_folder",
             [](const std::string& name) { return py::bytes(cache_folder(name).string()); });
}

}  // namespace kintile::python
