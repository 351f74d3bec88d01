#pragma once

#include <kintile/algorithm.h>

#include <memory>

#include "dsl/scalar.h"

namespace kintile {

/// Evaluates single output elements in float64, and only what they depend on. It shares nothing
/// with the compiler but the meaning of each scalar operation.
class Evaluator {
 public:
  Evaluator(const Algorithm& algorithm, const std::vector<Array>& inputs, const Params& params);
  ~Evaluator();
  Evaluator(const Evaluator&) = delete;
  Evaluator& operator=(const Evaluator&) = delete;

  const Sizes& sizes() const;
  /// How many terms it has reduced so far, as a measure of its work.
  uint64_t terms() const;
  Scalar element(size_t output, const Shape& index);

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace kintile
