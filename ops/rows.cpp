// The ready calls that work along one axis.
#include <kintile/errors.h>

#include <algorithm>

#include "ops/batched.h"
#include "support/text.h"

namespace kintile {
namespace {

Array with_axis_last(const Array& array, int axis) {
  Shape shape = array.shape();
  Shape strides = array.strides();
  for (Shape* values : {&shape, &strides})
    std::rotate(values->begin() + axis, values->begin() + axis + 1, values->end());
  return array.view(std::move(shape), std::move(strides));
}

/// Counted from the first. A scalar counts as having one axis.
int checked_axis(std::string_view name, const Array& x, int axis) {
  const int rank = std::max(x.rank(), 1);
  if (axis < -rank || axis >= rank) {
    fail<ValueError>("{}: axis {} is out of range for shape {}; it must be from {} to {}", name,
                     axis, shape_text(x.shape()), -rank, rank - 1);
  }
  return axis < 0 ? axis + rank : axis;
}

Array along_axis(const Variant& variant, const Array& x, int axis, const CallOptions& call) {
  axis = checked_axis(variant.name, x, axis);
  if (axis >= x.rank() - 1) return ViewedCall(variant.name, {&x}).run(variant, call);
  const Array moved = with_axis_last(x, axis);
  const ViewedCall viewed(variant.name, {&moved});
  Array result = result_array(variant.name, call, x.dtype(), x.shape());
  run_batched(variant, viewed.operands, viewed.view_of_result(with_axis_last(result, axis)), call);
  return result;
}

Array normalise(const Variant& variant, const Array& x, const std::optional<Array>& weight,
                const std::optional<Array>& bias, const CallOptions& call) {
  const ViewedCall viewed(variant.name, {&x, weight ? &*weight : nullptr, bias ? &*bias : nullptr});
  const auto check = [&](std::string_view name, const std::optional<Array>& extra) {
    if (!extra || extra->shape() == Shape{x.shape().back()}) return;
    fail<ValueError>("{}: {} has shape {}, but the last axis of x {} has size {}", variant.name,
                     name, shape_text(extra->shape()), shape_text(x.shape()), x.shape().back());
  };
  check("weight", weight);
  check("bias", bias);
  return viewed.run(variant, call);
}

}  // namespace

Array softmax(const Array& x, int axis, const CallOptions& call) {
  return along_axis({"softmax", {}, kernels::softmax}, x, axis, call);
}

Array log_softmax(const Array& x, int axis, const CallOptions& call) {
  return along_axis({"log_softmax", {}, kernels::log_softmax}, x, axis, call);
}

Array layer_norm(const Array& x, const std::optional<Array>& weight,
                 const std::optional<Array>& bias, double eps, const CallOptions& call) {
  const auto make = [&] { return kernels::layer_norm(weight.has_value(), bias.has_value()); };
  return normalise({"layer_norm", {weight.has_value(), bias.has_value()}, make, {{"eps", eps}}}, x,
                   weight, bias, call);
}

Array rms_norm(const Array& x, const std::optional<Array>& weight, std::optional<double> eps,
               const CallOptions& call) {
  Variant variant{
      "rms_norm", {weight.has_value()}, [&] { return kernels::rms_norm(weight.has_value()); }};
  if (eps) variant.params["eps"] = *eps;
  return normalise(variant, x, weight, {}, call);
}

Array cross_entropy(const Array& logits, const Array& labels, const CallOptions& call) {
  const Array wide = converted(labels, {DType::Int32}, DType::Int64);
  return ViewedCall("cross_entropy", {&logits, &wide})
      .run({"cross_entropy", {}, kernels::cross_entropy}, call);
}

Array linear_cross_entropy(const Array& x, const Array& weight, const Array& labels,
                           int64_t ignore_index, const CallOptions& call) {
  const Array wide = converted(labels, {DType::Int32}, DType::Int64);
  const auto make = [&] { return kernels::linear_cross_entropy(ignore_index); };
  return ViewedCall("linear_cross_entropy", {&x, &weight, &wide})
      .run({"linear_cross_entropy", {ignore_index}, make}, call);
}

TopK topk(const Array& input, int64_t k, int dim, bool largest, const CallOptions& call) {
  dim = checked_axis("topk", input, dim);
  const bool is_scalar = input.rank() == 0;
  const int64_t size = is_scalar ? 1 : input.shape()[dim];
  if (k < (is_scalar ? 1 : 0) || k > size)
    fail<ValueError>("topk: k is {}, but axis {} of shape {} has {} elements", k, dim,
                     shape_text(input.shape()), size);
  Shape shape = input.shape();
  if (!is_scalar) shape[dim] = k;
  const DType type = input.dtype();
  TopK result{result_array("topk", call, type, shape),
              result_array("topk", {.out = call.second_out}, DType::Int64, shape)};
  const auto rows = [&](const Array& array) -> Operand {
    return {is_scalar ? array.view({1}, {1}) : with_axis_last(array, dim), 1};
  };
  const bool is_integer = !is_float(type) && type != DType::Bool;
  const auto make = [&] {
    return kernels::topk(k, largest, is_integer ? std::optional(type) : std::nullopt);
  };
  const Operand indices = rows(result.indices);
  run_batched({"topk", {k, largest, is_integer ? static_cast<int64_t>(type) : -1}, make},
              {rows(input)}, rows(result.values), call, &indices);
  return result;
}

}  // namespace kintile
