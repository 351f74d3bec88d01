#include <kintile/kernels.h>

namespace kintile {

Algorithm kernels::linear_attention(const LinearAttentionOptions& options, Decay decay,
                                    bool initial_state) {
  const Dim b("b"), t("t"), h("h"), d("d"), e("e");
  const Input q("q", {b, t, h, d}), k("k", {b, t, h, d}), v("v", {b, t, h, e});
  std::vector<Input> inputs{q, k, v};
  Expr kept = 1.0;
  if (decay == Decay::Scalar)
    kept = exp(inputs.emplace_back(Input("g", {b, t, h}, DType::F32))(b, t, h));
  if (decay == Decay::Channel)
    kept = exp(inputs.emplace_back(Input("g", {b, t, h, d}, DType::F32))(b, t, h, d));
  Expr initial = 0.0;
  if (initial_state)
    initial = inputs.emplace_back(Input("initial_state", {b, h, d, e}, DType::F32))(b, h, d, e);

  const Func state("state"), o("o"), final_state("final_state");
  state(b, h, t, d, e) = recurrence(t, kept, k(b, t, h, d) * v(b, t, h, e), initial);
  const Expr scale = options.scale ? Param("scale", options.scale) : rsqrt(maximum(d.size(), 1));
  o(b, t, h, e) = sum(d, q(b, t, h, d) * state(b, h, t, d, e)) * scale;
  std::vector<Func> outputs{o};
  if (options.output_final_state) {
    final_state(b, h, d, e) =
        cast(DType::F32, select(t.size() > 0, state(b, h, t.size() - 1, d, e), initial));
    outputs.push_back(final_state);
  }
  return {"linear_attention",
          inputs,
          outputs,
          {.defaults = {{"t", 4096}, {"h", 16}, {"d", 128}, {"e", d.size()}}}};
}

}  // namespace kintile
