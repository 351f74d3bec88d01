#include <cmath>

#include "python/bindings/bindings.h"

namespace kintile::python {

std::string type_name(py::handle value) {
  return py::str(py::type::handle_of(value).attr("__name__"));
}

DType to_dtype(py::handle value) {
  std::string name = py::str(value);
  if (name.starts_with("torch.")) return parse_dtype(name.substr(name.find('.') + 1));
  if (!py::isinstance<py::str>(value))
    name = py::str(py::module_::import("numpy").attr("dtype")(value));
  return parse_dtype(name);
}

double to_real(std::string_view what, py::handle value) {
  const double real = PyFloat_AsDouble(value.ptr());
  if (!PyErr_Occurred()) return real;
  PyErr_Clear();
  fail<TypeError>("{} must be a number, not {}", what, type_name(value));
}

int64_t to_integer(std::string_view what, py::handle value) {
  if (py::isinstance<py::bool_>(value))
    fail<TypeError>("{} must be a whole number, not bool", what);
  const double real = to_real(what, value);
  if (real != std::floor(real) || std::abs(real) > 0x1p53) {
    fail<ValueError>("{} must be a whole number up to 2^53, not {}", what, real);
  }
  return static_cast<int64_t>(real);
}

std::string to_path(py::handle value) {
  return py::bytes(py::module_::import("os").attr("fsencode")(value));
}

std::string to_name(py::handle value) {
  if (py::isinstance<py::str>(value)) return value.cast<std::string>();
  if (py::isinstance<Dim>(value)) return value.cast<const Dim&>().name();
  if (py::isinstance<Tensor>(value)) return value.cast<const Tensor&>().name();
  fail<TypeError>("a dim, a tensor or a name is needed, not {}", type_name(value));
}

std::vector<py::handle> one_or_many(py::handle value) {
  if (!py::isinstance<py::tuple>(value) && !py::isinstance<py::list>(value)) return {value};
  std::vector<py::handle> items;
  for (const py::handle item : value) items.push_back(item);
  return items;
}

Machine to_machine(py::handle value) {
  if (value.is_none()) return Machine("host");
  if (py::isinstance<Machine>(value)) return value.cast<Machine>();
  if (py::isinstance<py::str>(value) || py::hasattr(value, "__fspath__"))
    return Machine(to_path(value));
  fail<TypeError>("machine must be a Machine, a name or a path, not {}", type_name(value));
}

std::optional<Schedule> to_schedule(py::handle value, const std::function<Algorithm()>& algorithm) {
  if (value.is_none()) return {};
  if (py::isinstance<Schedule>(value)) return value.cast<Schedule>();
  if (!py::isinstance<py::str>(value))
    fail<TypeError>("schedule must be a Schedule or \"default\", not {}", type_name(value));
  if (value.cast<std::string>() == "default") return Schedule(algorithm());
  fail<ValueError>(
      "schedule must be a Schedule or \"default\", not \"{}\"; see kintile.schedules and "
      "Schedule.load",
      value.cast<std::string>());
}

}  // namespace kintile::python
