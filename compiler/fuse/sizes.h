#pragma once

#include "compiler/ir/stage.h"

namespace kintile {

/// Fills in the pipeline's sizes: constants, or with `any_sizes` symbols and their requirements.
void add_sizes(const Problem& problem, Pipeline& pipeline);

std::vector<IndexExpr> extents_of(const Tensor& tensor, const Pipeline& pipeline);

/// The size that heuristics go by. One that is left open may be anything, and so is not empty.
inline int64_t usual_size(const IndexExpr& size) {
  return size.is_constant() ? size.value() : std::max<int64_t>(size.value(), 1);
}

}  // namespace kintile
