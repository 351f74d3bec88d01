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

}  // namespace

Shape batch_shape(std::string_view name, const std::vector<Operand>& operands) {
  Shape batch;
  batch.reserve(operands[0].array.rank());  // For the axes that the caller adds.
  for (const Operand& operand : operands) {
    const auto rank = static_cast<size_t>(operand.array.rank() - operand.core_rank);
    if (rank > batch.size()) batch.insert(batch.begin(), rank - batch.size(), 1);
    for (size_t axis = 0; axis < rank; ++axis) {
      int64_t& size = batch[batch.size() - rank + axis];
      const int64_t own = operand.array.shape()[axis];
      if (size != 1 && own != 1 && size != own) {
        fail<ValueError>(
            "{}: the leading axes of {} do not broadcast", name,
            join_as(
                operands, [](const Operand& other) { return shape_text(other.array.shape()); },
                " and "));
      }
      if (own != 1) size = own;
    }
  }
  return batch;
}

Array result_array(std::string_view name, const CallOptions& call, DType dtype,
                   const Shape& shape) {
  if (!call.out) return new_result(dtype, shape);
  if (call.out->shape() != shape) {
    fail<ValueError>("{}: out has shape {}, but the result has shape {}", name,
                     shape_text(call.out->shape()), shape_text(shape));
  }
  return *call.out;
}

void run_batched(const Variant& variant, const std::vector<Operand>& operands,
                 const Operand& result, const CallOptions& call) {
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
    if (!lasts.empty() && continues(result) && std::ranges::all_of(operands, continues)) {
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
  find_kernel(variant, runs - 1, call)(inputs, variant.params, moved_into_list(view(result)));
}

Array with_rank(const Array& array, int rank) {
  if (array.rank() >= rank) return array;
  Shape shape = array.shape();
  Shape strides = array.strides();
  shape.insert(shape.begin(), rank - array.rank(), 1);
  strides.insert(strides.begin(), rank - array.rank(), 0);
  return array.view(std::move(shape), std::move(strides));
}

Array broadcast(std::string_view what, const Array& array, const Shape& shape) {
  const Array padded = with_rank(array, static_cast<int>(shape.size()));
  const auto fits = [](int64_t own, int64_t wanted) { return own == wanted || own == 1; };
  if (!std::ranges::equal(padded.shape(), shape, fits)) {
    fail<ValueError>("{} has shape {}, which does not broadcast to {}", what,
                     shape_text(array.shape()), shape_text(shape));
  }
  Shape strides = padded.strides();
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (padded.shape()[axis] != shape[axis]) strides[axis] = 0;
  }
  return array.view(shape, std::move(strides));
}

}  // namespace kintile
