#pragma once

#include <variant>

#include "compiler/fuse/expansion.h"

namespace kintile {

/// A Func cannot be fused. The caller stores it and starts again.
struct MustStore {
  std::string func;
  std::string reason;
};

/// Builds the graph of a stage that computes `funcs`. It reads the inputs and the Funcs in `stored`
/// from the pipeline's tensors, and inlines the others. `params` are those of the algorithm as
/// given.
std::variant<Stage, MustStore> inline_funcs(const Expansion& expansion,
                                            const std::vector<Param>& params,
                                            const Pipeline& pipeline,
                                            const std::set<std::string>& stored,
                                            const std::vector<Tensor>& funcs);

/// True if the Func's own formula reads the tensor.
bool reads(const Tensor& func, const Tensor& tensor);

}  // namespace kintile
