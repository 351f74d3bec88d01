// The ready calls that work along one axis.
#include <kintile/errors.h>

#include <algorithm>
#include <span>

#include "ops/batched.h"
#include "support/text.h"

namespace kintile {
namespace {

Array with_axis_last(const Array& array, int axis) {
  if (axis + 1 >= array.rank()) return with_rank(array, 1);
  Shape shape = array.shape();
  Shape strides = array.strides();
  for (Shape* values : {&shape, &strides})
    std::rotate(values->begin() + axis, values->begin() + axis + 1, values->end());
  return array.view(std::move(shape), std::move(strides));
}

Array along_axis(const Variant& variant, const Array& x, int axis, const CallOptions& call) {
  const int rank = std::max(x.rank(), 1);
  if (axis < -rank || axis >= rank) {
    fail<ValueError>("{}: axis {} is out of range for shape {}; it must be from {} to {}",
                     variant.name, axis, shape_text(x.shape()), -rank, rank - 1);
  }
  if (axis < 0) axis += rank;
  Array result = result_array(variant.name, call, x.dtype(), x.shape());
  run_batched(variant, moved_into_list(Operand{with_axis_last(x, axis), 1}),
              {with_axis_last(result, axis), 1}, call);
  return result;
}

Array normalise(const Variant& variant, const Array& x,
                std::initializer_list<std::pair<const char*, const std::optional<Array>*>> extras,
                const CallOptions& call) {
  if (x.rank() == 0) fail<ValueError>("{}: x needs at least one axis", variant.name);
  std::vector<Operand> operands = moved_into_list(Operand{x, 1});
  for (const auto& [name, extra] : extras) {
    if (!*extra) continue;
    if ((*extra)->shape() != Shape{x.shape().back()}) {
      fail<ValueError>("{}: {} has shape {}, but the last axis of x {} has size {}", variant.name,
                       name, shape_text((*extra)->shape()), shape_text(x.shape()),
                       x.shape().back());
    }
    operands.push_back({**extra, 1, true});
  }
  Array result = result_array(variant.name, call, x.dtype(), x.shape());
  run_batched(variant, operands, {result, 1}, call);
  return result;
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
                   {{"weight", &weight}, {"bias", &bias}}, call);
}

Array rms_norm(const Array& x, const std::optional<Array>& weight, std::optional<double> eps,
               const CallOptions& call) {
  Variant variant{
      "rms_norm", {weight.has_value()}, [&] { return kernels::rms_norm(weight.has_value()); }};
  if (eps) variant.params["eps"] = *eps;
  return normalise(variant, x, {{"weight", &weight}}, call);
}

Array cross_entropy(const Array& logits, const Array& labels, const CallOptions& call) {
  if (logits.rank() == 0 ||
      !std::ranges::equal(labels.shape(), std::span(logits.shape()).first(logits.rank() - 1))) {
    fail<ValueError>("cross_entropy: logits {} need one label a row, but labels have shape {}",
                     shape_text(logits.shape()), shape_text(labels.shape()));
  }
  Array result = result_array("cross_entropy", call, logits.dtype(), labels.shape());
  const Array wide = labels.dtype() == DType::Int32 ? labels.astype(DType::Int64) : labels;
  run_batched({"cross_entropy", {}, kernels::cross_entropy}, {{logits, 1}, {wide, 0}}, {result, 0},
              call);
  return result;
}

}  // namespace kintile
