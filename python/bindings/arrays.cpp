#include "python/bindings/arrays.h"

#include <pybind11/numpy.h>

#include <cstring>

#include "dsl/arrays.h"

namespace kintile::python {
namespace {

/// Importing ml_dtypes can take a second, so that waits until one of its types is met. Statics here
/// are set under the GIL, as a static's own guard could deadlock with it.
const py::dtype& numpy_type(DType type) {
  static std::array<const py::dtype*, kTypeNames.size()> types{};
  const auto at = static_cast<size_t>(type);
  if (!types[at] && (type == DType::BF16 || type >= DType::F8E4M3))
    py::module_::import("ml_dtypes");
  if (!types[at]) types[at] = &immortal(py::dtype(kTypeNames[at]));
  return *types[at];
}

bool is_numpy(py::handle value, const char* module, const char* type) {
  return py::isinstance(value, py::module_::import(module).attr(type));
}

}  // namespace

py::object to_numpy(Array given) {
  const py::capsule owner(new Array(std::move(given)),
                          [](void* held) { delete static_cast<Array*>(held); });
  const Array& array = *owner.get_pointer<Array>();
  Shape strides = array.strides();
  for (int64_t& stride : strides) stride *= element_bytes(array.dtype());
  return py::array(numpy_type(array.dtype()), array.shape(), std::move(strides), array.raw_data(),
                   owner);
}

Array CallArrays::from_numpy(std::string_view what, py::handle value, Output* output) {
  auto array = py::reinterpret_borrow<py::array>(value);
  if ((Py_TYPE(value.ptr())->tp_flags & Py_TPFLAGS_HEAPTYPE) != 0 &&
      is_numpy(value, "numpy.ma", "MaskedArray"))
    fail<TypeError>("{} is a masked array; fill it first", what);
  if (output && !array.writeable()) fail<ValueError>("{} is read-only", what);
  const py::ssize_t item = std::max<py::ssize_t>(array.itemsize(), 1);
  const auto is_odd = [&](py::ssize_t bytes) { return bytes % item != 0; };
  const bool swapped = array.dtype().byteorder() == '>';
  if (swapped || is_odd(reinterpret_cast<intptr_t>(array.data())) ||
      std::any_of(array.strides(), array.strides() + array.ndim(), is_odd)) {
    array = array.attr("astype")(
        swapped ? array.dtype().attr("newbyteorder")("=") : py::object(array.dtype()),
        "order"_a = "C");
    if (output) output->stand_in = array;
  }
  const int number = array.dtype().normalized_num();
  const DType type = find_type(what, array.dtype(), [&](DType known) {
    return numpy_type(known).normalized_num() == number;
  });
  Shape strides(array.strides(), array.strides() + array.ndim());
  for (int64_t& stride : strides) stride /= item;
  kept_.push_back(array);
  return {const_cast<void*>(array.data()), type, Shape(array.shape(), array.shape() + array.ndim()),
          std::move(strides)};
}

Array CallArrays::from_torch(std::string_view what, py::handle value, Output* output) {
  uses_torch_ = true;
  py::object& tensor = kept_.emplace_back(py::reinterpret_borrow<py::object>(value));
  Array array = view_of_tensor(what, tensor);
  if (output && !tensor.is(value)) output->stand_in = tensor;
  return array;
}

Array CallArrays::convert(std::string_view what, py::handle value, Output* output) {
  constexpr size_t kUsualArrays = 8;
  kept_.reserve(kUsualArrays);
  if (py::isinstance<py::array>(value)) return from_numpy(what, value, output);
  if (is_tensor(value)) return from_torch(what, value, output);
  if (!output && is_numpy(value, "numpy", "generic"))
    return from_numpy(what, py::module_::import("numpy").attr("asarray")(value), nullptr);
  fail<TypeError>("{} must be a NumPy array or a PyTorch tensor, not {}", what, type_name(value));
}

Array CallArrays::input(std::string_view what, py::handle value) {
  return convert(what, value, nullptr);
}

std::optional<Array> CallArrays::optional_input(std::string_view what, py::handle value) {
  return value.is_none() ? std::nullopt : std::optional(input(what, value));
}

Array CallArrays::output(py::handle value) {
  return convert("out", value,
                 &outputs_.emplace_back(Output{py::reinterpret_borrow<py::object>(value), {}}));
}

Array CallArrays::make(DType dtype, Shape shape) {
  // A small result is copied later, which costs less than a wait for the GIL might.
  constexpr int64_t kMostCopiedBytes = int64_t{32} << 10;
  if (!uses_torch_ || element_count(shape) * element_bytes(dtype) <= kMostCopiedBytes)
    return Array::empty(dtype, std::move(shape));
  const py::gil_scoped_acquire acquire;
  return made_.emplace_back(empty_tensor(dtype, std::move(shape))).array;
}

py::object CallArrays::wrap(Array array) const {
  if (!uses_torch_) return to_numpy(std::move(array));
  for (const NewTensor& made : made_) {
    if (made.array.raw_data() == array.raw_data()) return made.tensor;
  }
  const NewTensor copy = empty_tensor(array.dtype(), array.shape());
  if (array.strides() != copy.array.strides()) {
    copy_elements(array, copy.array);
  } else if (array.size() > 0) {
    std::memcpy(copy.array.raw_data(), array.raw_data(),
                array.size() * element_bytes(array.dtype()));
  }
  return copy.tensor;
}

py::object CallArrays::results(std::vector<Array> arrays) {
  const auto result = [&](size_t at) {
    if (outputs_.empty()) return wrap(std::move(arrays[at]));
    const auto& [given, stand_in] = outputs_[at];
    if (stand_in) given[py::ellipsis()] = stand_in;
    if (!py::isinstance<py::array>(given)) note_write(given);
    return given;
  };
  if (arrays.size() == 1) return result(0);
  py::tuple all(arrays.size());
  for (size_t at = 0; at < arrays.size(); ++at) all[at] = result(at);
  return all;
}

}  // namespace kintile::python
