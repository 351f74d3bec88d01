#include <kintile/kernels.h>

namespace kintile {

Algorithm kernels::cross_entropy() {
  const Dim i("i"), j("j");
  const Input logits("logits", {i, j}), labels("labels", {i}, DType::Int64);
  const Func m("m"), l("l"), loss("loss");
  m(i) = max(j, logits(i, j));
  l(i) = sum(j, exp(logits(i, j) - m(i)));
  loss(i) = select(labels(i) == kIgnoredLabel, 0, m(i) - logits(i, labels(i)) + log(l(i)));
  return {"cross_entropy", {logits, labels}, {loss}, {.defaults = {{"i", 512}, {"j", 32000}}}};
}

}  // namespace kintile
