#include <kintile/kernels.h>

namespace kintile {

Algorithm kernels::linear_cross_entropy(int64_t ignore_index) {
  const Dim i("i"), d("d"), j("j");
  const Input x("x", {i, d}), weight("weight", {j, d}), labels("labels", {i}, DType::Int64);
  const Func z("z"), m("m"), l("l"), loss("loss");
  z(i, j) = sum(d, x(i, d) * weight(j, d));
  m(i) = max(j, z(i, j));
  l(i) = sum(j, exp(z(i, j) - m(i)));
  // Reading z at the label would store all of it.
  const Expr own = sum(d, x(i, d) * weight(labels(i), d));
  loss(i) = select(labels(i) == ignore_index, 0, m(i) - own + log(l(i)));
  return {"linear_cross_entropy",
          {x, weight, labels},
          {loss},
          {.defaults = {{"i", 2048}, {"j", 32000}, {"d", 2048}}}};
}

}  // namespace kintile
