// Writes one algorithm for a step and all that is inlined into it. Layout never enters a formula:
// each read of a stored buffer becomes an input with the kernel's own dims, and gets a view.
#pragma once

#include "graph/passes/facts.h"

namespace kintile::graph {

/// `stored` is by buffer. It gains those that turn out not to fit into the kernel.
Step build_kernel(const SizedGraph& graph, const Survey& survey, int root,
                  const std::set<DType>& padded_types, std::vector<bool>& stored);

}  // namespace kintile::graph
