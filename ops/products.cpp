// The ready calls that are built on matrix products.
#include <kintile/errors.h>

#include <bit>

#include "dsl/signature.h"
#include "ops/batched.h"
#include "support/text.h"

namespace kintile {
namespace {

/// A stack of matrices as one tall matrix, if its strides allow.
std::optional<Array> as_one_matrix(const Array& array) {
  int64_t rows = 1;
  int64_t stride = 0;
  for (int axis = array.rank() - 2; axis >= 0; --axis) {
    if (array.shape()[axis] == 1) continue;
    if (rows == 1) stride = array.strides()[axis];
    if (array.strides()[axis] != rows * stride) return {};
    rows *= array.shape()[axis];
  }
  return array.view({rows, array.shape().back()}, {stride, array.strides().back()});
}

}  // namespace

Array matmul(const Array& a, const Array& b, const CallOptions& call) {
  ViewedCall viewed("matmul", {&a, &b});
  std::vector<Operand>& operands = viewed.operands;
  if (const int64_t inner = operands[1].array.shape().end()[-2]; a.shape().back() != inner) {
    fail<ValueError>("matmul: a {} has {} columns, but b {} has {} rows", shape_text(a.shape()),
                     a.shape().back(), shape_text(b.shape()), inner);
  }
  Array result = result_array("matmul", call, a.dtype(), viewed.shapes.result());
  Operand product = viewed.view_of_result(result);

  // A batch that shares one b is one product, which packs b once.
  if (a.rank() > 2 && b.rank() <= 2) {
    const std::optional<Array> rows = as_one_matrix(a);
    const std::optional<Array> result_rows = as_one_matrix(product.array);
    if (rows && result_rows)
      std::tie(operands[0].array, product.array) = std::pair(*rows, *result_rows);
  }
  run_batched({"matmul", {}, kernels::matmul}, operands, product, call);
  return result;
}

Array attention(const Array& q, const Array& k, const Array& v, const std::optional<Array>& mask,
                const AttentionOptions& options, const CallOptions& call) {
  const ViewedCall viewed("attention", {&q, &k, &v, mask ? &*mask : nullptr});
  const Mask kind = !mask ? Mask::None : mask->dtype() == DType::Bool ? Mask::Bool : Mask::Additive;
  if (kind == Mask::Additive && !is_float(mask->dtype())) {
    fail<TypeError>("attention: the mask is {}; cast it to bool, or to {} to add it",
                    to_string(mask->dtype()), to_string(q.dtype()));
  }
  Variant variant{
      "attention",
      {static_cast<int64_t>(kind), static_cast<int64_t>(options.causal), options.scale.has_value(),
       options.window.has_value(), options.window.value_or(0), options.softcap.has_value(),
       std::bit_cast<int64_t>(options.softcap.value_or(0))},
      [&] { return kernels::attention(options, kind); }};
  if (options.scale) variant.params["scale"] = *options.scale;
  return viewed.run(variant, call);
}

Array mlp(const Array& x, const Array& w1, const Array& w2, const CallOptions& call) {
  return ViewedCall("mlp", {&x, &w1, &w2}).run({"mlp", {}, kernels::mlp}, call);
}

Array conv2d(const Array& x, const Array& w, const Conv2dOptions& options,
             const CallOptions& call) {
  const ViewedCall viewed("conv2d", {&x, &w});
  const auto& [stride, padding] = options;
  Algorithm algorithm = kernels::conv2d(options);
  const Sizes sizes = sizes_of_call(algorithm, {viewed.operands[0].array, w});
  return viewed.run(
      {"conv2d", {stride[0], stride[1], padding[0], padding[1]}, [&] { return algorithm; }}, call,
      sizes);
}

Array quantized_matmul(const Array& x, const Array& w, const Array& scales,
                       const std::optional<Array>& zeros, const CallOptions& call) {
  using enum DType;
  if (w.dtype() != Int32 && w.dtype() != Int8) {
    fail<TypeError>(
        "quantized_matmul: w is {}, but must be int8, or int32 with eight 4-bit weights in each",
        to_string(w.dtype()));
  }
  std::optional<Array> points = zeros;
  if (zeros) points = converted(*zeros, {Int8, UInt8, Int32, Int64}, scales.dtype());
  const int64_t bits = w.dtype() == Int8 ? 8 : 4;
  const auto make = [&] { return kernels::quantized_matmul(bits, zeros.has_value()); };
  return ViewedCall("quantized_matmul", {&x, &w, &scales, points ? &*points : nullptr})
      .run({"quantized_matmul", {bits, zeros.has_value()}, make}, call);
}

Array moe(const Array& x, const Array& w1, const Array& w2, const Array& router_logits,
          int64_t top_k, bool renormalize, const CallOptions& call) {
  const Array logits = converted(router_logits, {DType::BF16, DType::F16}, DType::F32);
  const auto make = [&] { return kernels::moe(top_k, renormalize); };
  return ViewedCall("moe", {&x, &w1, &w2, &logits}).run({"moe", {top_k, renormalize}, make}, call);
}

}  // namespace kintile
