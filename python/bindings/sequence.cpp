// Calls several kernels of a compiled PyTorch graph in a row, with no Python between them.
#include "python/bindings/sequence.h"

#include <span>

#include "python/bindings/tensors.h"
#include "support/memory.h"

namespace kintile::python {
namespace {

/// A strided view of the memory in a slot. The first slots are tensors, and the rest temporaries.
struct Argument {
  size_t slot;
  DType type;
  size_t rank;
};

struct Call {
  Kernel kernel;
  std::vector<Argument> inputs;
  std::vector<Argument> outputs;
  std::vector<size_t> freed;  ///< The temporaries that no later call reads.
};

/// For each argument in turn: the bytes of its slot if it is an output, then its offset, shape and
/// strides, in elements.
class Numbers {
 public:
  explicit Numbers(std::span<const int64_t> all) : rest_(all) {}

  int64_t one() { return take(1)[0]; }
  Shape shape(size_t rank) {
    const std::span taken = take(rank);
    return {taken.begin(), taken.end()};
  }

 private:
  std::span<const int64_t> take(size_t count) {
    if (count > rest_.size()) fail<ValueError>("a sequence of kernels was given too few numbers");
    return std::exchange(rest_, rest_.subspan(count)).first(count);
  }

  std::span<const int64_t> rest_;
};

class Sequence {
 public:
  using Arguments = std::vector<std::tuple<size_t, py::object, size_t>>;

  void add(const Kernel& kernel, const Arguments& inputs, const Arguments& outputs,
           std::vector<size_t> freed) {
    calls_.push_back({kernel, convert(inputs), convert(outputs), std::move(freed)});
  }

  /// False, with nothing done, if a tensor's memory cannot be used as it lies.
  bool operator()(const py::list& tensors, const std::vector<int64_t>& numbers,
                  const std::map<size_t, Params>& params) const {
    std::vector<void*> addresses;
    for (const py::handle given : tensors) {
      auto tensor = py::reinterpret_borrow<py::object>(given);
      addresses.push_back(view_of_tensor("a kernel's argument", tensor).raw_data());
      if (!tensor.is(given)) return false;
    }
    without_gil([&] { run(std::move(addresses), Numbers(numbers), params); });
    return true;
  }

 private:
  std::vector<Argument> convert(const Arguments& arguments) {
    std::vector<Argument> converted;
    for (const auto& [slot, type, rank] : arguments) {
      converted.push_back({slot, type_of_torch("an argument", type), rank});
      slots_ = std::max(slots_, slot + 1);
    }
    return converted;
  }

  void run(std::vector<void*> addresses, Numbers numbers,
           const std::map<size_t, Params>& params) const {
    const size_t tensors = addresses.size();
    addresses.resize(std::max(slots_, tensors));
    std::vector<std::shared_ptr<void>> temporaries(addresses.size());
    const auto view = [&](const Argument& argument) {
      char* data = static_cast<char*>(addresses[argument.slot]) +
                   numbers.one() * element_bytes(argument.type);
      Shape shape = numbers.shape(argument.rank);
      return Array(data, argument.type, std::move(shape), numbers.shape(argument.rank));
    };
    const Params none;
    std::vector<Array> inputs, outputs;
    for (size_t at = 0; at < calls_.size(); ++at) {
      const Call& call = calls_[at];
      inputs.clear();
      outputs.clear();
      for (const Argument& input : call.inputs) inputs.push_back(view(input));
      for (const Argument& output : call.outputs) {
        const int64_t bytes = numbers.one();
        if (output.slot >= tensors)
          addresses[output.slot] = (temporaries[output.slot] = allocate(bytes)).get();
        outputs.push_back(view(output));
      }
      const auto own = params.find(at);
      call.kernel(inputs, own == params.end() ? none : own->second, outputs);
      for (const size_t slot : call.freed) temporaries.at(slot).reset();
    }
  }

  std::vector<Call> calls_;
  size_t slots_ = 0;
};

}  // namespace

void bind_sequence(py::module_& module) {
  py::class_<Sequence>(module, "KernelSequence")
      .def(py::init<>())
      .def("add", &Sequence::add)
      .def("__call__", &Sequence::operator());
}

}  // namespace kintile::python
