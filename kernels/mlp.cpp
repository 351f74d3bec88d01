#include <kintile/kernels.h>

#include <numbers>

namespace kintile {

Algorithm kernels::mlp() {
  const Dim token("token"), model("model"), hidden("hidden"), out("out");
  const Input x("x", {token, model}), w1("w1", {model, hidden}), w2("w2", {hidden, out});
  const Func z("z"), a("a"), y("y");
  z(token, hidden) = sum(model, x(token, model) * w1(model, hidden));
  a(token, hidden) =
      z(token, hidden) * (0.5 + 0.5 * erf(z(token, hidden) * (std::numbers::sqrt2 / 2)));
  y(token, out) = sum(hidden, a(token, hidden) * w2(hidden, out));
  return {"mlp",
          {x, w1, w2},
          {y},
          {.defaults = {{"token", 512}, {"model", 768}, {"hidden", 3072}, {"out", model.size()}}}};
}

}  // namespace kintile
