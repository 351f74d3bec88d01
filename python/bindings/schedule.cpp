#include "dsl/limits.h"
#include "kernels/catalog.h"
#include "python/bindings/bindings.h"
#include "schedules/catalog.h"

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

std::array<int, 2> to_place(std::string_view what, py::handle value) {
  std::array<int64_t, 2> pair{};
  if (py::isinstance<py::str>(value)) {
    pair = parse_pair(what, value.cast<std::string>());
  } else if (const std::vector<py::handle> items = one_or_many(value); items.size() == 2) {
    pair = {to_integer(what, items[0]), to_integer(what, items[1])};
  } else {
    fail<TypeError>("{} must be a pair such as (2, 3), not {}", what, std::string(py::repr(value)));
  }
  if (std::max(std::abs(pair[0]), std::abs(pair[1])) > kMaxMeshTiles) {
    fail<ValueError>("{} ({}, {}) is past the limit of {} tiles", what, pair[0], pair[1],
                     kMaxMeshTiles);
  }
  return {static_cast<int>(pair[0]), static_cast<int>(pair[1])};
}

Machine make_machine(py::handle name, py::handle mesh, const std::optional<py::iterable>& dead,
                     py::handle sram_bytes) {
  MachineOptions options;
  for (const py::handle tile : dead.value_or(py::tuple())) {
    const auto [row, col] = to_place("a dead tile", tile);
    options.dead.push_back({row, col});
  }
  if (!sram_bytes.is_none()) options.sram_bytes = to_integer("sram_bytes", sram_bytes);
  if (mesh.is_none()) return Machine(to_path(name), options);
  const auto [rows, cols] = to_place("mesh", mesh);
  return {to_path(name), {rows, cols}, options};
}

void bind_machine(py::module_& module) {
  py::class_<Machine>(module, "Machine", "A grid of tiles, from a preset's name or a TOML file.")
      .def(py::init(&make_machine), "name"_a = "host", "mesh"_a = py::none(), py::kw_only(),
           "dead"_a = py::none(), "sram_bytes"_a = py::none())
      .def_property_readonly("name", &Machine::name)
      .def_property_readonly(
          "mesh", [](const Machine& self) { return std::pair(self.mesh().rows, self.mesh().cols); })
      .def_property_readonly("dead",
                             [](const Machine& self) {
                               std::vector<std::pair<int, int>> tiles;
                               for (const Coord tile : self.dead())
                                 tiles.emplace_back(tile.row, tile.col);
                               return tiles;
                             })
      .def_property_readonly("sram_bytes", &Machine::sram_bytes)
      .def("__repr__",
           [](const Machine& self) { return fmt::format("<Machine {}>", to_string(self)); });
}

}  // namespace

void bind_schedule(py::module_& module) {
  bind_machine(module);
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
  module.def("make_kernel", &make_kernel, "name"_a, "options"_a);
  module.def("make_dataflow", &make_dataflow, "name"_a, "algorithm"_a, "dims"_a);
}

}  // namespace kintile::python
