#pragma once

#include <kintile/algorithm.h>

#include <memory>

#include "dsl/scalar.h"

namespace kintile {

/// Evaluates single output elements in float64, and only what they depend on. It shares nothing
/// with the compiler but the meaning of each scalar operation.
class Evaluator {
 public:
  /// Puts each step off by one rounding of f32, up or down by the seed, and each product that is
  /// summed by one of `product_rounding`, as a matrix engine with narrow operands would.
  struct Noise {
    uint64_t seed;
    double product_rounding;
  };

  Evaluator(const Algorithm& algorithm, const std::vector<Array>& inputs, const Params& params,
            std::optional<Noise> noise = {});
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
