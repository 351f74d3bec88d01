#include <kintile/kernels.h>

namespace kintile {

Algorithm kernels::softmax() {
  const Dim i("i"), j("j");
  const Input x("x", {i, j});
  const Func m("m"), p("p"), l("l"), y("y");
  m(i) = max(j, x(i, j));
  p(i, j) = exp(x(i, j) - m(i));
  l(i) = sum(j, p(i, j));
  // A row's sum is at least 1, so its reciprocal is safe.
  y(i, j) = p(i, j) * (1 / l(i));
  return {"softmax", {x}, {y}, {.defaults = {{"i", 2048}, {"j", 2048}}}};
}

}  // namespace kintile
