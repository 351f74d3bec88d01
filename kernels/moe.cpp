#include <kintile/errors.h>
#include <kintile/kernels.h>

namespace kintile {

Algorithm kernels::moe(int64_t top_k, bool renormalize) {
  if (top_k < 1) throw ValueError("moe: top_k must be at least 1, not " + std::to_string(top_k));
  const Dim t("t"), d("d"), e("e"), f("f"), u("u", 2 * f.size()), a("a", top_k);
  const Input x("x", {t, d}), w1("w1", {e, u, d}), w2("w2", {e, d, f});
  const Input logits("router_logits", {t, e}, DType::F32);

  const Func expert("expert"), chosen("chosen"), most("most"), total("total"), share("share");
  expert(t, a) = argtop(e, a, logits(t, e));
  chosen(t, a) = top(e, a, logits(t, e));
  const Dim& rivals = renormalize ? a : e;
  const Expr rival = renormalize ? Expr(chosen(t, a)) : logits(t, e);
  most(t) = max(rivals, rival);
  total(t) = sum(rivals, exp(rival - most(t)));
  share(t, a) = exp(chosen(t, a) - most(t)) / total(t);

  const Func z("z"), hidden("hidden"), y("y");
  z(t, a, u) = sum(d, x(t, d) * w1(expert(t, a), u, d));
  // SiLU. The sigmoid's gradient is finite everywhere in this form, and not with exp(-z).
  hidden(t, a, f) = z(t, a, f) * (0.5 + 0.5 * tanh(0.5 * z(t, a, f))) * z(t, a, f + f.size());
  y(t, d) = sum(a, share(t, a) * sum(f, hidden(t, a, f) * w2(expert(t, a), d, f)));
  return {"moe",
          {x, w1, w2, logits},
          {y},
          {.requirements = {a.size() <= e.size()},
           .defaults = {{"t", 1024}, {"d", 1024}, {"f", 1024}, {"e", 4 * top_k}}}};
}

}  // namespace kintile
