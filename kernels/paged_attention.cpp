#include "kernels/sequences.h"

namespace kintile {

Algorithm kernels::paged_attention(const SequenceOptions& options) {
  const Dim b("b"), i("i"), h("h"), d("d"), n("n"), s("s"), g("g"), e("e"), p("p");
  const Input q("q", {b, i, h, d}), k("k_cache", {n, s, g, d}), v("v_cache", {n, s, g, e});
  const Input length("cache_seqlens", {b}, DType::Int32);
  const Input table("block_table", {b, p}, DType::Int32);
  const Expr key_head = floordiv(h, floordiv(h.size(), g.size()));
  const Expr key = p * s.size() + s;
  const Expr first_query = length(b) - i.size();

  const Reach reach = reach_of(options);
  Expr visible = key < length(b);
  Expr is_used = visible;
  if (reach.after) visible = visible & (key <= first_query + i + *reach.after);
  if (reach.before) {
    visible = visible & (key >= first_query + i - *reach.before);
    is_used = is_used & (key >= first_query - *reach.before);
  }
  const Expr score =
      scaled_score("paged_attention", options, d, q(b, i, h, d) * k(table(b, p), s, key_head, d));
  // A slot that is not used may hold NaN, which a weight of zero would pass on.
  const Expr value = select(is_used, v(table(b, p), s, key_head, e), 0);
  return {"paged_attention",
          {q, k, v, length, table},
          {attend({b, i, h}, {p, s}, e, select(visible, score, -inf), value)},
          {.requirements = {h.size() % g.size() == 0},
           .defaults = {{"b", 8},
                        {"i", 1},
                        {"h", 32},
                        {"g", select(h.size() % 4 == 0, floordiv(h.size(), 4), h.size())},
                        {"d", 128},
                        {"e", d.size()},
                        {"p", 256},
                        {"s", 16},
                        {"n", b.size() * p.size()}}}};
}

}  // namespace kintile
