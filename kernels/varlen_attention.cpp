#include "kernels/sequences.h"

namespace kintile {

Algorithm kernels::varlen_attention(const SequenceOptions& options) {
  const Dim i("i"), h("h"), d("d"), j("j"), g("g"), e("e"), c("c"), b("b", c.size() - 1);
  const Input q("q", {i, h, d}), k("k", {j, g, d}), v("v", {j, g, e});
  const Input queries("cu_seqlens_q", {c}, DType::Int32), keys("cu_seqlens_k", {c}, DType::Int32);
  const Expr key_head = floordiv(h, floordiv(h.size(), g.size()));

  // Each query sees one range of keys. That of a query in no sequence is empty.
  const Reach reach = reach_of(options);
  const Expr is_own = (queries(b) <= i) & (i < queries(b + 1));
  const Expr place = i - queries(b + 1) + keys(b + 1);
  const Expr first = reach.before ? maximum(keys(b), place - *reach.before) : keys(b);
  const Expr last = reach.after ? minimum(keys(b + 1), place + (*reach.after + 1)) : keys(b + 1);
  const Func begin("begin"), end("end");
  begin(i) = min(b, select(is_own, first, j.size()));
  end(i) = max(b, select(is_own, last, 0));

  const Expr score = scaled_score("varlen_attention", options, d, q(i, h, d) * k(j, key_head, d));
  const Expr visible = (begin(i) <= j) & (j < end(i));
  // The padding after the last sequence may hold NaN, which a weight of zero would pass on.
  const Expr value = select(j < keys(b.size()), v(j, key_head, e), 0);
  return {"varlen_attention",
          {q, k, v, queries, keys},
          {attend({i, h}, {j}, e, select(visible, score, -inf), value)},
          {.requirements = {h.size() % g.size() == 0},
           .defaults = {{"i", 4096},
                        {"j", i.size()},
                        {"h", 16},
                        {"g", h.size()},
                        {"d", 128},
                        {"e", d.size()},
                        {"c", 33}}}};
}

}  // namespace kintile
