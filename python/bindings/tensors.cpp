#include "python/bindings/tensors.h"

#include <pybind11/numpy.h>
#include <sys/mman.h>

#include <deque>

#include "dsl/arrays.h"
#include "dsl/scalar.h"

namespace kintile::python {
namespace {

py::object checked(PyObject* result) {
  if (!result) throw py::error_already_set();
  return py::reinterpret_steal<py::object>(result);
}

// These are quicker than pybind11's way, which makes bound methods and tuples.
py::object call_method(py::handle object, py::handle name) {
  return checked(PyObject_CallMethodNoArgs(object.ptr(), name.ptr()));
}
bool is_true(const py::object& value) { return PyObject_IsTrue(value.ptr()) == 1; }
bool holds(py::handle question) { return is_true(checked(PyObject_CallNoArgs(question.ptr()))); }
bool has(py::handle object, py::handle flag) {
  return is_true(checked(PyObject_GetAttr(object.ptr(), flag.ptr())));
}

py::object interned(const char* name) { return checked(PyUnicode_InternFromString(name)); }

struct Torch {
  explicit Torch(py::object torch) : module(std::move(torch)) {
    for (const char* name : kTypeNames) types.push_back(module.attr(name));
  }

  py::object module;
  py::object core = module.attr("_C");
  py::object tensor = module.attr("Tensor");
  py::object parameter = module.attr("nn").attr("Parameter");
  py::object strided = module.attr("strided");
  /// What Inductor's code allocates with. It skips the dispatcher, and so takes a quarter of the
  /// time.
  py::object empty_strided = core.attr("_dynamo").attr("guards").attr("_empty_strided_cpu");
  py::object forward_ad = module.attr("autograd").attr("forward_ad");
  py::object increment_version = module.attr("autograd").attr("graph").attr("increment_version");
  py::object has_storage = core.attr("_has_storage");
  py::object use_count = core.attr("_storage_Use_Count");
  py::object grad_enabled = core.attr("is_grad_enabled");
  py::object autocast_enabled = core.attr("_is_any_autocast_enabled");
  py::object transforms_active = core.attr("_are_functorch_transforms_active");
  py::object jit_tracing = core.attr("_is_tracing");
  py::object dispatch_modes = core.attr("_len_torch_dispatch_stack");
  py::object function_modes = core.attr("_is_torch_function_mode_enabled");
  py::object pre_dispatch_modes =
      module.attr("_ops").attr("_len_torch_dispatch_stack_pre_dispatch");
  std::vector<py::object> types;
  py::object dtype = interned("dtype"), shape = interned("shape"), stride = interned("stride"),
             data_ptr = interned("data_ptr"), is_cpu = interned("is_cpu"),
             is_cuda = interned("is_cuda"), layout = interned("layout"),
             is_neg = interned("is_neg"), is_nested = interned("is_nested"),
             requires_grad = interned("requires_grad"), storage_offset = interned("storage_offset"),
             is_shared = interned("is_shared"), resizable = interned("resizable"),
             nbytes = interned("nbytes"), handle = interned("_cdata"), set = interned("set_"),
             dual_level = interned("_current_level");
};

/// Null until the program has imported PyTorch. Statics here are set under the GIL, as a static's
/// own guard could deadlock with it.
const Torch* torch() {
  static const Torch* loaded = nullptr;
  if (loaded) return loaded;
  const auto module = py::reinterpret_steal<py::object>(PyImport_GetModule(py::str("torch").ptr()));
  if (module && py::hasattr(module, "autograd") && py::hasattr(module, "nn"))
    loaded = &immortal(Torch(module));
  return loaded;
}

const py::object& torch_type(DType type) { return torch()->types[static_cast<size_t>(type)]; }

bool is_plain_type(py::handle tensor) {
  const py::handle type = py::type::handle_of(tensor);
  return type.is(torch()->tensor) || type.is(torch()->parameter);
}

bool has_storage(py::handle tensor) {
  return is_true(checked(PyObject_CallOneArg(torch()->has_storage.ptr(), tensor.ptr())));
}

/// True under a tracer, a dispatch mode, a `torch.func` transform or forward mode.
bool is_transforming() {
  const Torch& library = *torch();
  return holds(library.dispatch_modes) || holds(library.transforms_active) ||
         holds(library.jit_tracing) ||
         PyLong_AsLong(library.forward_ad.attr(library.dual_level).ptr()) >= 0 ||
         (holds(library.function_modes) && holds(library.pre_dispatch_modes));
}

/// True if Triton can read its memory as it lies.
bool is_plain_on_gpu(py::handle tensor) {
  return has(tensor, torch()->is_cuda) && !has(tensor, torch()->is_nested) &&
         !is_true(call_method(tensor, torch()->is_neg));
}

/// True for a tracer too.
bool is_jax_array(py::handle value) {
  if (PyLong_Check(value.ptr())) return false;
  PyObject* jax = PyDict_GetItemString(PyImport_GetModuleDict(), "jax");
  return jax && py::hasattr(jax, "Array") && py::isinstance(value, py::handle(jax).attr("Array"));
}

/// Why a call with these arguments cannot go straight to its kernel in the core, or null. "objects"
/// says that one is neither an array nor a number, and "gpu" that only the device is in the way.
const char* obstacle_of(const py::tuple& values) {
  bool has_tensor = false;
  bool is_wrapped = false;
  bool needs_grad = false;
  bool is_on_gpu = false;
  for (const py::handle value : values) {
    if (value.is_none() || PyFloat_Check(value.ptr()) || py::isinstance<py::array>(value)) continue;
    if (!is_tensor(value)) {
      if (is_jax_array(value)) return "jax";
      if (PyNumber_Check(value.ptr())) continue;
      return "objects";
    }
    has_tensor = true;
    is_wrapped = is_wrapped || !is_plain_type(value) || !has_storage(value);
    if (!is_wrapped && !has(value, torch()->is_cpu)) {
      is_on_gpu = true;
      is_wrapped = !is_plain_on_gpu(value);
    }
    needs_grad = needs_grad || has(value, torch()->requires_grad);
  }
  if (!has_tensor) return nullptr;
  if (is_wrapped || is_transforming()) return "transform";
  if (needs_grad && holds(torch()->grad_enabled)) return "gradient";
  if (holds(torch()->autocast_enabled)) return is_on_gpu ? "gpu autocast" : "autocast";
  return is_on_gpu ? "gpu" : nullptr;
}

Shape to_shape(py::handle tuple) {
  Shape values(PyTuple_GET_SIZE(tuple.ptr()));
  for (size_t at = 0; at < values.size(); ++at)
    values[at] = PyLong_AsLongLong(PyTuple_GET_ITEM(tuple.ptr(), at));
  if (PyErr_Occurred()) throw py::error_already_set();
  return values;
}

py::tuple to_tuple(const Shape& shape) {
  py::tuple sizes(shape.size());
  for (size_t at = 0; at < shape.size(); ++at)
    PyTuple_SET_ITEM(sizes.ptr(), at, py::int_(shape[at]).release().ptr());
  return sizes;
}

void* address_of(py::handle owner) {
  return PyLong_AsVoidPtr(call_method(owner, torch()->data_ptr).ptr());
}

py::object fresh_tensor(DType type, const Shape& shape) {
  return torch()->empty_strided(to_tuple(shape), to_tuple(row_major_strides(shape)),
                                torch_type(type));
}

/// The storages of the latest large results, oldest first. One that nothing else refers to any
/// more is used again, as the page faults of a fresh one can cost more than the kernel.
class StoragePool {
 public:
  static constexpr int64_t kLeastBytes = int64_t{256} << 10;
  static constexpr int64_t kMostBytes = int64_t{512} << 20;

  py::object take(int64_t bytes) {
    py::object storage = take_idle(bytes);
    if (!storage) storage = fresh(bytes);
    // PyTorch releases the GIL as it frees a storage, so those go once the list is in order.
    std::vector<py::object> dropped;
    entries_.push_back({storage, bytes});
    held_bytes_ += bytes;
    while (held_bytes_ > kMostBytes || entries_.size() > kMostStorages)
      dropped.push_back(remove(0));
    return storage;
  }

 private:
  static constexpr size_t kMostStorages = 32;

  struct Entry {
    py::object storage;
    int64_t bytes;
  };

  py::object remove(size_t at) {
    py::object storage = std::move(entries_[at].storage);
    held_bytes_ -= entries_[at].bytes;
    entries_.erase(entries_.begin() + static_cast<ptrdiff_t>(at));
    return storage;
  }

  py::object take_idle(int64_t bytes) {
    // A call into Python may let another thread at the list, so each step checks its place.
    for (size_t at = entries_.size(); at-- > 0;) {
      if (at >= entries_.size() || entries_[at].bytes != bytes ||
          entries_[at].storage.ref_count() != 1)
        continue;
      py::object storage = remove(at);
      // Another process may still read a shared one, and one that NumPy has seen cannot grow.
      if (torch()->use_count(storage.attr(torch()->handle)).cast<int64_t>() == 1 &&
          !is_true(call_method(storage, torch()->is_shared)) &&
          is_true(call_method(storage, torch()->resizable)) &&
          call_method(storage, torch()->nbytes).cast<int64_t>() == bytes)
        return storage;
    }
    return {};
  }

  static py::object fresh(int64_t bytes) {
    constexpr int64_t kHugePageBytes = int64_t{2} << 20;
    py::object storage = fresh_tensor(DType::Bool, {bytes}).attr("untyped_storage")();
    if (bytes < 2 * kHugePageBytes) return storage;
    auto* data = static_cast<char*>(address_of(storage));
    const auto start = reinterpret_cast<intptr_t>(data);
    const int64_t skipped = round_up(start, kHugePageBytes) - start;
    madvise(data + skipped, (bytes - skipped) / kHugePageBytes * kHugePageBytes, MADV_HUGEPAGE);
    return storage;
  }

  std::deque<Entry> entries_;
  int64_t held_bytes_ = 0;
};

}  // namespace

bool is_tensor(py::handle value) {
  return torch() &&
         PyObject_TypeCheck(value.ptr(), reinterpret_cast<PyTypeObject*>(torch()->tensor.ptr()));
}

DType type_of_torch(std::string_view what, py::handle dtype) {
  if (!torch()) fail<TypeError>("PyTorch has not been imported");
  return find_type(what, dtype, [&](DType known) { return torch_type(known).is(dtype); });
}

Array view_of_tensor(std::string_view what, py::object& tensor) {
  const Torch& library = *torch();
  if (!has(tensor, library.is_cpu) || !library.strided.is(tensor.attr(library.layout)) ||
      has(tensor, library.is_nested)) {
    fail<TypeError>("{} must be a dense tensor on the CPU; call .cpu() or .to_dense()", what);
  }
  constexpr const char* kHook = "__torch_dispatch__";
  if (!is_plain_type(tensor) &&
      !py::type::handle_of(tensor).attr(kHook).is(library.tensor.attr(kHook))) {
    fail<TypeError>("{} is a {}, whose elements only PyTorch can reach; pass a plain tensor", what,
                    type_name(tensor));
  }
  const DType type = type_of_torch(what, tensor.attr(library.dtype));
  Shape shape = to_shape(tensor.attr(library.shape));
  void* address = address_of(tensor);
  const auto offset = call_method(tensor, library.storage_offset).cast<int64_t>();
  const bool lacks_memory =
      (!address || reinterpret_cast<intptr_t>(address) == offset * element_bytes(type)) &&
      element_count(shape) > 0;
  if (lacks_memory && !tensor.attr("_is_zerotensor")().cast<bool>())
    fail<ValueError>("{} has elements, but its storage has been freed", what);
  if (lacks_memory || reinterpret_cast<intptr_t>(address) % element_bytes(type) != 0 ||
      is_true(call_method(tensor, library.is_neg))) {
    tensor = fresh_tensor(type, shape).attr("copy_")(tensor.attr("detach")());
    address = address_of(tensor);
  }
  return {address, type, std::move(shape), to_shape(call_method(tensor, library.stride))};
}

void note_write(py::handle tensor) { torch()->increment_version(tensor); }

NewTensor empty_tensor(DType type, Shape shape) {
  static auto* pool = new StoragePool;
  const int64_t bytes = element_count(shape) * element_bytes(type);
  const bool is_pooled = bytes >= StoragePool::kLeastBytes && bytes <= StoragePool::kMostBytes;
  py::object tensor = fresh_tensor(type, is_pooled ? Shape{0} : shape);
  if (is_pooled) tensor.attr(torch()->set)(pool->take(bytes), 0, to_tuple(shape));
  void* address = address_of(tensor);
  return {std::move(tensor), Array(address, type, std::move(shape))};
}

void refuse_if_transformed(std::string_view callee) {
  if (!is_transforming()) return;
  fail<TypeError>("{} cannot be traced or transformed by PyTorch; call a kernel", callee);
}

void bind_tensors_of_pytorch(py::module_& module) {
  module.def("obstacle_of", obstacle_of);
  module.def("empty_tensor", [](Shape shape, py::handle dtype) {
    return empty_tensor(type_of_torch("a result", dtype), std::move(shape)).tensor;
  });
}

}  // namespace kintile::python
