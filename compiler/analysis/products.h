// Takes products apart: to move factors out of sums, and to find contractions.
#pragma once

#include "compiler/ir/dag.h"

namespace kintile {

/// The factors of a product, divisors among them. A node that is no product is its one factor.
struct Factor {
  NodeId node;
  bool divides;
};
std::vector<Factor> factors_of(const Dag& graph, NodeId product);

/// The product with each factor replaced by what `change` returns, or dropped for kNone. The
/// others keep their order of operations. Returns kNone if all are dropped.
NodeId map_factors(Dag& graph, NodeId product, const std::function<NodeId(Factor)>& change);

/// A float sum over variables that are not empty. Factors that do not depend on them move out, and
/// a product of two matrices is marked as a contraction. `label` names the sum.
NodeId make_sum(Dag& graph, VarSet bound, NodeId term, const std::string& label);

/// A contraction if the term is a product of two matrices of bytes, or of differences of bytes.
NodeId make_integer_sum(Dag& graph, VarSet bound, NodeId term);

}  // namespace kintile
