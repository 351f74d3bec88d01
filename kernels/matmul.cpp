#include <kintile/kernels.h>

namespace kintile {

Algorithm kernels::matmul() {
  const Dim b("b"), i("i"), j("j"), k("k");
  const Input lhs("a", {b, i, k}), rhs("b", {b, k, j});
  const Func c("c");
  c(b, i, j) = sum(k, lhs(b, i, k) * rhs(b, k, j));
  return {"matmul", {lhs, rhs}, {c}, {.defaults = {{"i", 2048}, {"j", 2048}, {"k", 2048}}}};
}

}  // namespace kintile
