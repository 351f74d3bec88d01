// What the bindings know of PyTorch. They reach it through Python, and never import it.
#pragma once

#include "python/bindings/bindings.h"

namespace kintile::python {

/// NumPy's and PyTorch's, in the order of DType.
inline constexpr std::array kTypeNames{"float32", "bfloat16",      "float16",    "int32",
                                       "int64",   "bool",          "float64",    "int8",
                                       "uint8",   "float8_e4m3fn", "float8_e5m2"};

/// Never freed, since the interpreter may be gone before static destructors run.
template <typename T>
T& immortal(T value) {
  return *new T(std::move(value));
}

/// The first type that `matches`. An error names `what`, and its `dtype`.
template <typename Matches>
DType find_type(std::string_view what, py::handle dtype, Matches matches) {
  using enum DType;
  for (const DType type : {F32, F16, Int32, Int64, Bool, F64, Int8, UInt8, BF16, F8E4M3, F8E5M2}) {
    if (matches(type)) return type;
  }
  fail<TypeError>(
      "{} is {}; cast it to float32, bfloat16, float16, an 8-bit type, int32, int64 or bool", what,
      std::string(py::str(dtype)));
}

/// False until the program has imported PyTorch itself.
bool is_tensor(py::handle value);

DType type_of_torch(std::string_view what, py::handle dtype);

/// A view of a dense CPU tensor. `tensor` is replaced by a copy if its memory cannot be used as it
/// lies. `what` names it in errors.
Array view_of_tensor(std::string_view what, py::object& tensor);

/// Tells autograd that the tensor has changed.
void note_write(py::handle tensor);

/// A tensor, and a view of it that does not keep it alive.
struct NewTensor {
  py::object tensor;
  Array array;
};

/// Row-major, and not initialised. The storage is PyTorch's own, as no other kind can be resized.
NewTensor empty_tensor(DType type, Shape shape);

/// Refuses a call that PyTorch is tracing or transforming, for callees that it cannot see into.
void refuse_if_transformed(std::string_view callee);

void bind_tensors_of_pytorch(py::module_& module);

}  // namespace kintile::python
