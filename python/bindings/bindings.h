#pragma once

#include <kintile/kintile.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "support/text.h"

namespace kintile::python {

namespace py = pybind11;
using namespace py::literals;

void bind_algorithm(py::module_& module);
void bind_machine(py::module_& module);
void bind_schedule(py::module_& module);
void bind_kernel(py::module_& module);
void bind_graph(py::module_& module);
void bind_ffi(py::module_& module);
void bind_ops(py::module_& module);
void bind_signature(py::module_& module);

std::string type_name(py::handle value);

/// From a name, or from a NumPy or PyTorch type.
DType to_dtype(py::handle value);

/// Takes 2.0 for 2, but no bool. `what` names the value in errors.
int64_t to_integer(std::string_view what, py::handle value);
double to_real(std::string_view what, py::handle value);

/// From a string or a path-like object.
std::string to_path(py::handle value);

/// From a Dim, an Input, a Func or a string.
std::string to_name(py::handle value);

/// The items of a list or a tuple, or else the value alone.
std::vector<py::handle> one_or_many(py::handle value);

/// The host for None; a preset or a file for a string.
Machine to_machine(py::handle value);

/// Nothing for None, and an empty schedule for "default".
std::optional<Schedule> to_schedule(py::handle value, const std::function<Algorithm()>& algorithm);

/// Releases the GIL around `work`.
template <typename Work>
auto without_gil(Work work) {
  const py::gil_scoped_release release;
  return work();
}

}  // namespace kintile::python
