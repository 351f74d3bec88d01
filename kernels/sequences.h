// What paged and packed attention share: FlashAttention's options, and the softmax.
#pragma once

#include <kintile/kernels.h>

namespace kintile {

/// How many keys a query sees before its own place, and after it.
struct Reach {
  std::optional<int64_t> before;
  std::optional<int64_t> after;
};

Reach reach_of(const SequenceOptions& options);

/// The score of a product over `d`. `kernel` names the algorithm in errors.
Expr scaled_score(const std::string& kernel, const SequenceOptions& options, const Dim& d,
                  const Expr& product);

/// Defines o(rows, e) as the mean of `value` over `keys`, weighted by the softmax of `score`. A row
/// whose scores are all -inf gives zeros.
Func attend(const std::vector<Dim>& rows, const std::vector<Dim>& keys, const Dim& e,
            const Expr& score, const Expr& value);

}  // namespace kintile
