// What kintile/_torch/gpu.py needs of the core, which plans for a GPU but cannot run on one.
#include "python/bindings/gpu.h"

#include "cost/report.h"
#include "runtime/planner.h"
#include "runtime/store.h"
#include "support/cache_dir.h"
#include "targets/triton/worker.h"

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
  return measured_report(plan_of(algorithm, machine, schedule, sizes, dtype), seconds);
}

}  // namespace

void bind_gpu(py::module_& module) {
  const py::object executable = py::module_::import("sys").attr("executable");
  if (py::bool_(executable))
    triton::set_python(py::bytes(py::module_::import("os").attr("fsencode")(executable)));
  module.def("runs_in_triton",
             [](const Machine& machine) { return backend_for(machine)->traits().grid_of_blocks; });
  module.def("chosen_schedule", chosen_schedule);
  module.def("timed_report", timed_report);
  module.def("store_generation", ScheduleStore::generation);
  module.def("cache_folder",
             [](const std::string& name) { return py::bytes(cache_folder(name).string()); });
}

}  // namespace kintile::python
