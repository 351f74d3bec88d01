// The ready calls that are built on matrix products.
#include <kintile/errors.h>

#include <bit>

#include "dsl/signature.h"
#include "ops/batched.h"
#include "support/text.h"

namespace kintile {
namespace {

/// Adds an axis of one element, `from_end` places before the end.
Array with_unit_axis(const Array& array, int from_end) {
  Shape shape = array.shape();
  Shape strides = array.strides();
  shape.insert(shape.end() - from_end, 1);
  strides.insert(strides.end() - from_end, 0);
  return array.view(std::move(shape), std::move(strides));
}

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

void require_rank(std::string_view what, const Array& array, int least, int most,
                  std::string_view axes) {
  if (array.rank() >= least && array.rank() <= most) return;
  fail<ValueError>("{} must be {}, but has shape {}", what, axes, shape_text(array.shape()));
}

constexpr int kAnyRank = std::numeric_limits<int>::max();

}  // namespace

Array matmul(const Array& a, const Array& b, const CallOptions& call) {
  require_rank("matmul: a", a, 1, kAnyRank, "[..., rows, inner] or a vector");
  require_rank("matmul: b", b, 1, kAnyRank, "[..., inner, cols] or a vector");
  std::vector<Operand> operands = moved_into_list(
      Operand{with_rank(a, 2), 2}, Operand{b.rank() == 1 ? with_unit_axis(b, 0) : b, 2});
  if (const int64_t inner = operands[1].array.shape().end()[-2]; a.shape().back() != inner) {
    fail<ValueError>("matmul: a {} has {} columns, but b {} has {} rows", shape_text(a.shape()),
                     a.shape().back(), shape_text(b.shape()), inner);
  }
  Shape shape = batch_shape("matmul", operands);
  if (a.rank() > 1) shape.push_back(a.shape().end()[-2]);
  if (b.rank() > 1) shape.push_back(b.shape().back());
  Array result = result_array("matmul", call, a.dtype(), shape);
  Array product = b.rank() == 1 ? with_unit_axis(result, 0) : result;
  if (a.rank() == 1) product = with_unit_axis(product, 1);

  // A batch that shares one b is one product, which packs b once.
  if (a.rank() > 2 && b.rank() <= 2) {
    const std::optional<Array> rows = as_one_matrix(a);
    const std::optional<Array> result_rows = as_one_matrix(product);
    if (rows && result_rows) std::tie(operands[0].array, product) = std::pair(*rows, *result_rows);
  }
  run_batched({"matmul", {}, kernels::matmul}, operands, {std::move(product), 2}, call);
  return result;
}

Array attention(const Array& q, const Array& k, const Array& v, const std::optional<Array>& mask,
                const AttentionOptions& options, const CallOptions& call) {
  for (const auto& [name, array] :
       {std::pair("attention: q", &q), {"attention: k", &k}, {"attention: v", &v}}) {
    require_rank(name, *array, 2, kAnyRank, "[batch, heads, length, dim]");
  }
  std::vector<Operand> operands = moved_into_list(
      Operand{with_rank(q, 3), 3}, Operand{with_rank(k, 3), 3}, Operand{with_rank(v, 3), 3});
  Shape shape = batch_shape("attention", operands);
  shape.insert(shape.end(), operands[0].array.shape().end() - 3, operands[0].array.shape().end());
  shape.back() = k.shape().end()[-2];
  if (mask) operands.push_back({broadcast("attention: the mask", *mask, shape), 3});
  shape.back() = v.shape().back();
  if (std::max({q.rank(), k.rank(), v.rank()}) == 2) shape.erase(shape.begin());
  Array result = result_array("attention", call, q.dtype(), shape);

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
  run_batched(variant, operands, {with_rank(result, 3), 3}, call);
  return result;
}

Array mlp(const Array& x, const Array& w1, const Array& w2, const CallOptions& call) {
  require_rank("mlp: x", x, 1, kAnyRank, "[..., model]");
  require_rank("mlp: w1", w1, 2, 2, "[model, hidden]");
  require_rank("mlp: w2", w2, 2, 2, "[hidden, out]");
  Shape shape = x.shape();
  shape.back() = w2.shape().back();
  Array result = result_array("mlp", call, x.dtype(), shape);
  run_batched({"mlp", {}, kernels::mlp}, {{x, 1}, {w1, 2, true}, {w2, 2, true}}, {result, 1}, call);
  return result;
}

Array conv2d(const Array& x, const Array& w, const Conv2dOptions& options,
             const CallOptions& call) {
  require_rank("conv2d: x", x, 3, 4, "[batch, channels, height, width]");
  require_rank("conv2d: w", w, 4, 4, "[filters, channels, height, width]");
  const auto& [stride, padding] = options;
  Algorithm algorithm = kernels::conv2d(options);
  Shape shape = shape_of(algorithm.outputs()[0], sizes_of_call(algorithm, {with_rank(x, 4), w}));
  if (x.rank() == 3) shape.erase(shape.begin());
  Array result = result_array("conv2d", call, x.dtype(), shape);
  run_batched({"conv2d", {stride[0], stride[1], padding[0], padding[1]}, [&] { return algorithm; }},
              {{x, 3}, {w, 4, true}}, {result, 3}, call);
  return result;
}

}  // namespace kintile
