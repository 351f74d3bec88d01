#include <kintile/errors.h>
#include <kintile/kernels.h>

namespace kintile {

Algorithm kernels::attention(const AttentionOptions& options, Mask mask_kind) {
  if (options.window && *options.window < 1) {
    throw ValueError("attention: window must be at least 1, not " +
                     std::to_string(*options.window));
  }
  if (options.softcap && !(*options.softcap > 0 && *options.softcap < inf)) {
    throw ValueError("attention: softcap must be positive and finite, not " +
                     to_string(*options.softcap));
  }
  const Dim b("b"), h("h"), g("g"), i("i"), j("j"), d("d"), e("e");
  const Input q("q", {b, h, i, d}), k("k", {b, g, j, d}), v("v", {b, g, j, e});
  const Input mask("mask", {b, h, i, j},
                   mask_kind == Mask::Bool ? std::optional(DType::Bool) : std::nullopt);
  const Func s("s"), m("m"), p("p"), l("l"), o("o");
  const Expr key_head = floordiv(h, floordiv(h.size(), g.size()));
  const Expr place = options.causal == Causal::BottomRight ? i + (j.size() - i.size()) : i;

  const Expr scale = options.scale ? Param("scale", options.scale) : rsqrt(maximum(d.size(), 1));
  Expr score = sum(d, q(b, h, i, d) * k(b, key_head, j, d)) * scale;
  if (options.softcap) score = *options.softcap * tanh(score * (1 / *options.softcap));
  if (mask_kind == Mask::Additive) score = score + mask(b, h, i, j);
  if (mask_kind == Mask::Bool) score = select(mask(b, h, i, j), score, -inf);
  if (options.causal != Causal::No) score = select(j <= place, score, -inf);
  if (options.window) score = select(abs(place - j) < *options.window, score, -inf);

  s(b, h, i, j) = score;
  m(b, h, i) = max(j, s(b, h, i, j));
  p(b, h, i, j) = exp(s(b, h, i, j) - m(b, h, i));
  l(b, h, i) = sum(j, p(b, h, i, j));
  o(b, h, i, e) =
      select(m(b, h, i) == -inf, 0, sum(j, p(b, h, i, j) / l(b, h, i) * v(b, key_head, j, e)));

  std::vector<Input> inputs{q, k, v};
  if (mask_kind != Mask::None) inputs.push_back(mask);
  return {"attention",
          inputs,
          {o},
          {.requirements = {h.size() % g.size() == 0},
           .defaults = {
               {"h", 16}, {"g", h.size()}, {"i", 2048}, {"j", 2048}, {"d", 128}, {"e", d.size()}}}};
}

}  // namespace kintile
