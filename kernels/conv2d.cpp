#include <kintile/errors.h>
#include <kintile/kernels.h>

namespace kintile {

Algorithm kernels::conv2d(const Conv2dOptions& options) {
  constexpr int64_t kLargestOption = 1 << 30;
  const auto& [stride, padding] = options;
  for (const size_t axis : {0, 1}) {
    if (stride[axis] < 1 || padding[axis] < 0 ||
        std::max(stride[axis], padding[axis]) > kLargestOption) {
      throw ValueError("conv2d: stride must be from 1 and padding from 0, up to 2^30, not " +
                       std::to_string(stride[axis]) + " and " + std::to_string(padding[axis]));
    }
  }
  const Dim n("n"), c("c"), h("h"), w("w"), o("o"), r("r"), s("s");
  const Expr spare_rows = h.size() + 2 * padding[0] - r.size();
  const Expr spare_cols = w.size() + 2 * padding[1] - s.size();
  const Dim y("y", floordiv(spare_rows, stride[0]) + 1),
      x("x", floordiv(spare_cols, stride[1]) + 1);
  const Input image("image", {n, c, h, w}), filter("filter", {o, c, r, s});

  const Expr row = y * stride[0] + r - padding[0];
  const Expr col = x * stride[1] + s - padding[1];
  Expr pixel = image(n, c, row, col);
  if (padding[0] > 0 || padding[1] > 0) {
    pixel = select((row >= 0) & (row < h.size()) & (col >= 0) & (col < w.size()), pixel, 0);
  }
  const Func result("result");
  result(n, o, y, x) = sum({c, r, s}, pixel * filter(o, c, r, s));
  return {
      "conv2d",
      {image, filter},
      {result},
      {.requirements = {spare_rows >= 0, spare_cols >= 0},
       .defaults = {{"c", 64}, {"h", 56}, {"w", h.size()}, {"o", 64}, {"r", 3}, {"s", r.size()}}}};
}

}  // namespace kintile
