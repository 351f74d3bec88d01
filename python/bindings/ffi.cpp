// The core's half of the handler that XLA calls. kintile/_jax/handler.c is the other half, and the
// only code that knows XLA's structures.
#include <span>

#include "python/bindings/tensors.h"
#include "support/fork_safe_mutex.h"

namespace kintile::python {
namespace {

/// As in handler.c. Its type is a place in DType.
struct RawBuffer {
  void* data;
  int64_t type;
  int64_t rank;
  const int64_t* dims;
};

/// A compiled XLA program may call a kernel at any later time, so none is ever dropped.
struct Registry {
  ForkSafeMutex mutex;
  std::map<int64_t, Kernel> kernels;
};

Registry& registry() {
  static Registry& only = *new Registry;
  return only;
}

Kernel find_kernel(int64_t key) {
  const std::scoped_lock lock(registry().mutex);
  const auto found = registry().kernels.find(key);
  if (found == registry().kernels.end())
    fail<RunError>("a program calls a kernel that this process has not compiled");
  return found->second;
}

/// The buffers are the inputs, the params as f32 scalars, and then the outputs. Returns null, or a
/// message that lasts until the thread's next call.
const char* call_from_xla(int64_t key, const RawBuffer* buffers, int64_t count) {
  thread_local std::string message;
  try {
    const Kernel kernel = find_kernel(key);
    const Algorithm& algorithm = kernel.algorithm();
    std::vector<Array> inputs, outputs;
    Params params;
    for (const auto& [data, type, rank, dims] : std::span(buffers, count)) {
      Array array(data, static_cast<DType>(type), Shape(dims, dims + rank));
      if (inputs.size() < algorithm.inputs().size()) {
        inputs.push_back(std::move(array));
      } else if (params.size() < algorithm.params().size()) {
        params.emplace(algorithm.params()[params.size()].name(), array.at({}));
      } else {
        outputs.push_back(std::move(array));
      }
    }
    kernel(inputs, params, outputs);
    return nullptr;
  } catch (const std::exception& error) {
    return (message = error.what()).c_str();
  }
}

}  // namespace

void bind_ffi(py::module_& module) {
  module.def("xla_entry", [] { return reinterpret_cast<uintptr_t>(&call_from_xla); });
  module.def("offer_to_xla", [](int64_t key, const Kernel& kernel) {
    const std::scoped_lock lock(registry().mutex);
    registry().kernels.try_emplace(key, kernel);
  });
}

}  // namespace kintile::python
