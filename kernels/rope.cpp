#include <kintile/kernels.h>

namespace kintile {

Algorithm kernels::rope(bool interleaved, const RopeInputs& takes) {
  const Dim b("b"), t("t"), h("h"), d("d"), n("n"), r("r");
  const std::optional<DType> tables = takes.f32_tables ? std::optional(DType::F32) : std::nullopt;
  const Input x("x", {b, t, h, d}), cosine("cos", {n, r}, tables), sine("sin", {n, r}, tables);
  std::vector<Input> inputs{x, cosine, sine};
  SizeRules sizes{
      .requirements = {2 * r.size() <= d.size()},
      .defaults = {
          {"t", 2048}, {"h", 32}, {"d", 128}, {"n", t.size()}, {"r", floordiv(d.size(), 2)}}};
  Expr position = t;
  if (takes.positions) {
    position = inputs.emplace_back(Input("positions", {b, t}, DType::Int64))(b, t);
  } else {
    sizes.requirements.push_back(t.size() <= n.size());
  }

  const Expr pair = interleaved ? floordiv(d, 2) : d % r.size();
  const Expr side = interleaved ? d % 2 : floordiv(d, r.size());
  const Expr partner = d + (1 - 2 * side) * (interleaved ? 1 : r.size());
  const Expr rotated = x(b, t, h, d) * cosine(position, pair) +
                       (2 * side - 1) * x(b, t, h, partner) * sine(position, pair);
  const Func y("y");
  y(b, t, h, d) =
      select(2 * r.size() == d.size(), rotated, select(d < 2 * r.size(), rotated, x(b, t, h, d)));
  return {"rope", inputs, {y}, sizes};
}

}  // namespace kintile
