#include <kintile/kernels.h>

namespace kintile {

Algorithm kernels::log_softmax() {
  const Dim i("i"), j("j");
  const Input x("x", {i, j});
  const Func m("m"), l("l"), y("y");
  m(i) = max(j, x(i, j));
  l(i) = sum(j, exp(x(i, j) - m(i)));
  y(i, j) = x(i, j) - m(i) - log(l(i));
  return {"log_softmax", {x}, {y}, {.defaults = {{"i", 2048}, {"j", 2048}}}};
}

}  // namespace kintile
