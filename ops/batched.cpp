#include "ops/batched.h"

#include <algorithm>

#include "dsl/batch.h"
#include "dsl/directives.h"
#include "dsl/results.h"
#include "machine/spec.h"
#include "support/fork_safe_mutex.h"

namespace kintile {
namespace {

Kernel find_kernel(const Variant& variant, size_t extra_dims, const CallOptions& call) {
  constexpr size_t kMostKernels = 256;
  static ForkSafeMutex mutex;
  static auto* kernels =
      new std::map<std::tuple<std::string_view, std::vector<int64_t>, size_t, std::string>, Kernel>;
  std::string target;
  if (call.machine)
    target =
        fmt::format("{} {} {}", call.machine->name(), machine_fingerprint(call.machine->spec()),
                    call.machine->spec().follows_threads);
  if (call.schedule)
    target += "\n" + join_as(call.schedule->data().directives,
                             [](const Directive& d) { return describe(d) + to_string(d.call); });
  std::tuple key(variant.name, variant.options, extra_dims, std::move(target));

  const std::scoped_lock lock(mutex);
  if (const auto known = kernels->find(key); known != kernels->end()) return known->second;
  std::vector<Dim> leading;
  while (leading.size() < extra_dims) leading.emplace_back(fmt::format("batch{}", leading.size()));
  if (kernels->size() >= kMostKernels) kernels->clear();
  const Kernel kernel = compile(with_leading_dims(variant.make(), leading),
                                call.machine ? *call.machine : Machine("host"), call.schedule);
  return kernels->emplace(std::move(key), kernel).first->second;
}

/// Along an axis of the batch, which has `batch_rank` axes.
int64_t batch_stride(const Operand& operand, int batch_rank, int axis) {
  const int own = axis - (batch_rank - (operand.array.rank() - operand.core_rank));
  return own < 0 || operand.array.shape()[own] == 1 ? 0 : operand.array.strides()[own];
}

CallShapes::Arguments shapes_of(const std::array<const Array*, 4>& arrays) {
  CallShapes::Arguments shapes{};
  std::ranges::transform(arrays, shapes.begin(),
                         [](const Array* array) { return array ? &array->shape() : nullptr; });
  return shapes;
}

/// Adds an axis of one element, `from_end` places before the end.
Array with_unit_axis(const Array& array, size_t from_end) {
  Shape shape = array.shape();
  Shape strides = array.strides();
  shape.insert(shape.end() - static_cast<ptrdiff_t>(from_end), 1);
  strides.insert(strides.end() - static_cast<ptrdiff_t>(from_end), 0);
  return array.view(std::move(shape), std::move(strides));
}

}  // namespace

Array converted(const Array& array, std::initializer_list<DType> from, DType to) {
  return std::ranges::count(from, array.dtype()) > 0 ? array.astype(to) : array;
}

Array broadcast(std::string_view call, std::string_view argument, const Array& array,
                const Shape& shape) {
  const int added = static_cast<int>(shape.size()) - array.rank();
  Shape strides(shape.size(), 0);
  for (int axis = 0; axis < array.rank(); ++axis) {
    const int64_t own = array.shape()[axis];
    if (added < 0 || (own != 1 && own != shape[added + axis])) {
      fail<ValueError>("{}: {} has shape {}, which does not broadcast to {}", call, argument,
                       shape_text(array.shape()), shape_text(shape));
    }
    if (own == shape[added + axis]) strides[added + axis] = array.strides()[axis];
  }
  return array.view(shape, std::move(strides));
}

void check_out_count(std::string_view name, const CallOptions& call, size_t count) {
  const size_t given = (call.out ? 1 : 0) + (call.second_out ? 1 : 0);
  if (given > 0 && (given != count || !call.out))
    fail<TypeError>("{}: out has {} arrays, but there are {} results", name, given, count);
}

Array result_array(std::string_view name, const CallOptions& call, DType dtype, Shape shape) {
  if (!call.out) return new_result(dtype, std::move(shape));
  if (call.out->shape() != shape) {
    fail<ValueError>("{}: out has shape {}, but the result has shape {}", name,
                     shape_text(call.out->shape()), shape_text(shape));
  }
  return *call.out;
}

void run_batched(const Variant& variant, const std::vector<Operand>& operands,
                 const Operand& result, const CallOptions& call, const Operand* second_result) {
  check_out_count(variant.name, call, second_result ? 2 : 1);
  const int batch_rank = result.array.rank() - result.core_rank;
  Shape sizes;             // Of each run of axes,
  std::vector<int> lasts;  // and its last axis.
  for (int axis = 0; axis < batch_rank; ++axis) {
    const int64_t size = result.array.shape()[axis];
    if (size == 1) continue;
    const auto continues = [&](const Operand& operand) {
      return batch_stride(operand, batch_rank, lasts.back()) ==
             size * batch_stride(operand, batch_rank, axis);
    };
    if (!lasts.empty() && continues(result) && (!second_result || continues(*second_result)) &&
        std::ranges::all_of(operands, continues)) {
      sizes.back() *= size;
      lasts.back() = axis;
    } else {
      sizes.push_back(size);
      lasts.push_back(axis);
    }
  }
  const size_t runs = std::max<size_t>(sizes.size(), 1);
  const auto view = [&](const Operand& operand) {
    const Array& array = operand.array;
    const size_t leading = runs - (operand.shared ? 1 : 0);
    Shape shape(leading + operand.core_rank, 1);
    Shape strides(shape.size(), 0);
    for (size_t run = 0; run < std::min(leading, sizes.size()); ++run) {
      shape[run] = sizes[run];
      strides[run] = batch_stride(operand, batch_rank, lasts[run]);
    }
    std::copy(array.shape().end() - operand.core_rank, array.shape().end(),
              shape.end() - operand.core_rank);
    std::copy(array.strides().end() - operand.core_rank, array.strides().end(),
              strides.end() - operand.core_rank);
    return array.view(std::move(shape), std::move(strides));
  };
  std::vector<Array> inputs;
  inputs.reserve(operands.size());
  for (const Operand& operand : operands) inputs.push_back(view(operand));
  std::vector<Array> outputs = moved_into_list(view(result));
  if (second_result) outputs.push_back(view(*second_result));
  find_kernel(variant, runs - 1, call)(inputs, variant.params, outputs);
}

std::vector<Array> run_unbatched(const Variant& variant, const std::vector<Array>& inputs,
                                 const CallOptions& call) {
  const Kernel kernel = find_kernel(variant, 0, call);
  check_out_count(variant.name, call, kernel.algorithm().outputs().size());
  std::vector<Array> out;
  if (call.out) out.push_back(*call.out);
  if (call.second_out) out.push_back(*call.second_out);
  return kernel(inputs, variant.params, out);
}

ViewedCall::ViewedCall(std::string_view name, const std::array<const Array*, 4>& arrays)
    : shapes(name, shapes_of(arrays)) {
  const std::vector<ArgumentRule>& arguments = shapes.rule().arguments;
  operands.reserve(arguments.size());
  for (size_t at = 0; at < arguments.size(); ++at) {
    if (!arrays[at]) continue;
    const ArgumentRule& argument = arguments[at];
    const auto view = [&](const Array& array) {
      if (argument.leading == Leading::Stretched)
        return broadcast(name, argument.name, array, shapes.stretched(at));
      const std::optional<size_t> missing = shapes.missing_axis(at);
      return missing ? with_unit_axis(array, argument.dims.size() - 1 - *missing) : array;
    };
    operands.push_back({view(*arrays[at]), static_cast<int>(argument.dims.size()),
                        argument.leading == Leading::None});
  }
}

Operand ViewedCall::view_of_result(const Array& result) const {
  const std::string_view dims = shapes.rule().result;
  Operand operand{result, static_cast<int>(dims.size()), operands[0].shared};
  for (size_t from_end = 0; from_end < dims.size(); ++from_end) {
    if (shapes.lacks(dims[dims.size() - 1 - from_end]))
      operand.array = with_unit_axis(operand.array, from_end);
  }
  return operand;
}

Array ViewedCall::run(const Variant& variant, const CallOptions& call, const Sizes& derived) const {
  Array result =
      result_array(variant.name, call, operands[0].array.dtype(), shapes.result(derived));
  run_batched(variant, operands, view_of_result(result), call);
  return result;
}

}  // namespace kintile
