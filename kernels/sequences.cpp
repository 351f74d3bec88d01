#include "kernels/sequences.h"

#include <kintile/errors.h>

#include "support/limits.h"

namespace kintile {

Reach reach_of(const SequenceOptions& options) {
  const auto limit = [](int64_t keys) {
    return keys < 0 || keys > kMaxDimSize ? std::nullopt : std::optional(keys);
  };
  return {limit(options.window_size[0]), limit(options.causal ? 0 : options.window_size[1])};
}

Expr scaled_score(const std::string& kernel, const SequenceOptions& options, const Dim& d,
                  const Expr& product) {
  const double cap = options.softcap;
  if (!(cap >= 0 && cap < inf))
    throw ValueError(kernel + ": softcap must be finite and at least 0, not " + to_string(cap));
  const Expr scale = options.softmax_scale ? Param("softmax_scale", options.softmax_scale)
                                           : rsqrt(maximum(d.size(), 1));
  const Expr score = sum(d, product) * scale;
  return cap > 0 ? cap * tanh(score * (1 / cap)) : score;
}

Func attend(const std::vector<Dim>& rows, const std::vector<Dim>& keys, const Dim& e,
            const Expr& score, const Expr& value) {
  const std::vector<Expr> row(rows.begin(), rows.end());
  std::vector<Expr> pair = row, element = row;
  pair.insert(pair.end(), keys.begin(), keys.end());
  element.emplace_back(e);

  const Func scores("scores"), most("most"), weights("weights"), total("total"), o("o");
  scores.define(pair, score);
  most.define(row, max(keys, scores.read(pair)));
  // A query that sees no key must stay finite at every step, or its gradients would not be.
  const Expr sees_nothing = most.read(row) == -inf;
  weights.define(pair, exp(scores.read(pair) - select(sees_nothing, 0, most.read(row))));
  total.define(row, sum(keys, weights.read(pair)));
  o.define(element,
           sum(keys, weights.read(pair) / select(sees_nothing, 1, total.read(row)) * value));
  return o;
}

}  // namespace kintile
