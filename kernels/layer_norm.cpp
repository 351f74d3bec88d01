#include <kintile/kernels.h>

namespace kintile {

Algorithm kernels::layer_norm(bool has_weight, bool has_bias, double eps) {
  const Dim i("i"), j("j");
  const Input x("x", {i, j}), weight("weight", {j}), bias("bias", {j});
  const Func mean("mean"), variance("variance"), y("y");
  mean(i) = sum(j, x(i, j)) / j.size();
  const Expr centred = x(i, j) - mean(i);
  variance(i) = sum(j, centred * centred) / j.size();

  std::vector<Input> inputs{x};
  Expr value = centred * rsqrt(variance(i) + Param("eps", eps));
  if (has_weight) value = value * inputs.emplace_back(weight)(j);
  if (has_bias) value = value + inputs.emplace_back(bias)(j);
  y(i, j) = value;
  return {"layer_norm", inputs, {y}, {.defaults = {{"i", 2048}, {"j", 2048}}}};
}

}  // namespace kintile
