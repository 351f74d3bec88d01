#include <kintile/kernels.h>

namespace kintile {

Algorithm kernels::rms_norm(bool has_weight, std::optional<double> eps) {
  const Dim i("i"), j("j");
  const Input x("x", {i, j}), weight("weight", {j});
  const Func power("power"), y("y");
  power(i) = sum(j, x(i, j) * x(i, j)) / j.size();

  std::vector<Input> inputs{x};
  Expr value =
      x(i, j) * rsqrt(power(i) + Param("eps", eps.value_or(std::numeric_limits<float>::epsilon())));
  if (has_weight) value = value * inputs.emplace_back(weight)(j);
  y(i, j) = value;
  return {"rms_norm", inputs, {y}, {.defaults = {{"i", 2048}, {"j", 2048}}}};
}

}  // namespace kintile
