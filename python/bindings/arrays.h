#pragma once

#include "dsl/results.h"
#include "python/bindings/tensors.h"

namespace kintile::python {

/// A NumPy view, which keeps the array's owner alive.
py::object to_numpy(Array given);

/// The NumPy arrays and PyTorch tensors of one call. It keeps them alive, and hands results back
/// in the library that they came from.
class CallArrays : ResultMaker {
 public:
  /// A view. Only an array that is misaligned or byte-swapped is copied.
  Array input(std::string_view what, py::handle value);
  std::optional<Array> optional_input(std::string_view what, py::handle value);
  /// An array for `out=`.
  Array output(py::handle value);

  bool uses_torch() const { return uses_torch_; }

  /// The objects that were passed as outputs, or else new ones; a tuple if there are several.
  py::object results(std::vector<Array> arrays);

 private:
  struct Output {
    py::object given;
    py::object stand_in;  ///< A copy that is written instead, or null.
  };

  Array from_numpy(std::string_view what, py::handle value, Output* output);
  Array from_torch(std::string_view what, py::handle value, Output* output);
  Array convert(std::string_view what, py::handle value, Output* output);
  Array make(DType dtype, Shape shape) override;
  py::object wrap(Array array) const;

  bool uses_torch_ = false;
  std::vector<py::object> kept_;
  std::vector<Output> outputs_;
  std::vector<NewTensor> made_;
};

}  // namespace kintile::python
