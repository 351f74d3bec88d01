#include "dsl/serialize.h"
#include "kernels/catalog.h"
#include "python/bindings/bindings.h"
#include "schedules/catalog.h"
#include "support/limits.h"

namespace kintile::python {
namespace {

/// The Python line that is calling.
SourceLine caller() {
  auto* frame = reinterpret_cast<PyObject*>(PyEval_GetFrame());
  if (!frame) return {"<python>", 0};
  const py::handle handle(frame);
  return {to_path(handle.attr("f_code").attr("co_filename")), handle.attr("f_lineno").cast<int>()};
}

OpenSize to_size(py::handle value) {
  return value.is_none() ? std::nullopt : OpenSize(to_integer("a size", value));
}

}  // namespace

void bind_schedule(py::module_& module) {
  py::enum_<Axis>(module, "Axis", "What dims are spread over.")
      .value("Groups", Groups)
      .value("Rows", Rows)
      .value("Cols", Cols)
      .value("Tiles", Tiles)
      .export_values();
  const py::none none;
  py::class_<Schedule>(module, "Schedule",
                       "How an algorithm maps onto tiles. Each call returns a new Schedule, and a "
                       "size that is left out is open.")
      .def(py::init<const Algorithm&>(), "algorithm"_a)
      .def(
          "group",
          [](const Schedule& self, py::handle rows, py::handle cols) {
            return self.group(to_size(rows), to_size(cols), caller());
          },
          "rows"_a = none, "cols"_a = none, "Cuts the mesh into groups of tiles.")
      .def(
          "distribute",
          [](const Schedule& self, py::handle dims, Axis axis, bool cyclic) {
            std::vector<std::string> names;
            for (const py::handle dim : one_or_many(dims)) names.push_back(to_name(dim));
            return self.distribute(names, axis, cyclic, caller());
          },
          "dims"_a, "axis"_a, "cyclic"_a = false,
          "Spreads dims over an axis, in runs of equal visible work or block by block.")
      .def(
          "tile",
          [](const Schedule& self, py::handle dim, py::handle size) {
            return self.tile(to_name(dim), to_size(size), caller());
          },
          "dim"_a, "size"_a = none,
          "Loops over blocks of a dim. The order of the calls is the nest, outermost first.")
      .def(
          "rotate",
          [](const Schedule& self, py::handle dim, Axis axis, std::optional<Axis> second) {
            return self.rotate(to_name(dim), axis, second, caller());
          },
          "dim"_a, "axis"_a, "second"_a = none,
          "Starts each tile on another shard of a dim, so that blocks pass between neighbours.")
      .def(
          "fetch",
          [](const Schedule& self, py::handle tensor, py::handle at, py::handle buffers) {
            return self.fetch(to_name(tensor),
                              at.is_none() ? std::nullopt : std::optional<Name>(to_name(at)),
                              to_size(buffers), caller());
          },
          "tensor"_a, "at"_a = none, "buffers"_a = none,
          "Says at which loop a tensor's block comes into SRAM, and how many are in flight.")
      .def(
          "place",
          [](const Schedule& self, py::handle tensor, const py::dict& axes) {
            std::vector<std::pair<Name, Axis>> pairs;
            for (const auto& [dim, axis] : axes) {
              if (!py::isinstance<Axis>(axis))
                fail<TypeError>("place maps each dim to Groups, Rows, Cols or Tiles, not to {}",
                                type_name(axis));
              pairs.emplace_back(to_name(dim), axis.cast<Axis>());
            }
            return self.place(to_name(tensor), pairs, caller());
          },
          "tensor"_a, "axes"_a, "Keeps a tensor sharded in SRAM instead of DRAM.")
      .def(
          "stage",
          [](const Schedule& self, py::handle func) { return self.stage(to_name(func), caller()); },
          "func"_a, "Stores a Func whole. The calls that follow schedule its loop nest.")
      .def(
          "registers",
          [](const Schedule& self, const py::dict& block) {
            std::vector<std::pair<Name, OpenSize>> pairs;
            for (const auto& [dim, size] : block) pairs.emplace_back(to_name(dim), to_size(size));
            return self.registers(pairs, caller());
          },
          "block"_a,
          "Sets the register block of contractions. The last dim runs along the vector lanes.")
      .def_property_readonly("algorithm", [](const Schedule& self) { return self.algorithm(); })
      .def(
          "save", [](const Schedule& self, py::handle path) { self.save(to_path(path)); }, "path"_a)
      .def_static(
          "load",
          [](py::handle path, const Algorithm& algorithm) {
            return Schedule::load(to_path(path), algorithm);
          },
          "path"_a, "algorithm"_a)
      .def(
          "__eq__", [](const Schedule& self, const Schedule& other) { return self == other; },
          py::is_operator())
      .def("__hash__",
           [](const Schedule& self) {
             return std::hash<std::string>()(
                 to_string(self).substr(to_string(Schedule(self.algorithm())).size()));
           })
      .def("__repr__", [](const Schedule& self) { return to_string(self); });
  module.def("schedule_json", [](const Schedule& schedule) { return to_json(schedule).dump(); });
  module.def("make_kernel", &make_kernel, "name"_a, "options"_a);
  module.def("make_dataflow", &make_dataflow, "name"_a, "algorithm"_a, "dims"_a);
}

}  // namespace kintile::python
