// Decides how a tensor is read: as a box, as a clipped box, or element by element.
#pragma once

#include "compiler/ir/stage.h"

namespace kintile {

/// A select's condition, and the value it has in the branch that holds the read.
struct Guard {
  NodeId condition;
  bool holds;
};
using Guards = std::vector<Guard>;

struct Access {
  std::string tensor;
  std::vector<IndexExpr> shape;
  std::vector<NodeId> indices;
  Guards guards;
};

/// True if every index is known to be in range. Throws ValueError if one is known not to be.
bool check_range(const Dag& graph, const Problem& problem, const Access& access);

/// The same for open sizes. An affine index that no select guards is taken to be in range, and the
/// stage gets a requirement that it is.
bool require_range(Stage& stage, const Access& access);

/// A Read if the indices are affine and in range wherever the guards hold; otherwise a Gather,
/// which checks them as it runs.
NodeId make_read(Dag& graph, const Access& access, bool in_range, int tensor, DType type);

}  // namespace kintile
