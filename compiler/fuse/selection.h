// A selection as a reduction. Its state is one key, or a sorted list of them; a key holds a term
// above its index. The identity is the least key, states merge by keeping the greatest, and the
// finish takes the key apart.
#pragma once

#include "compiler/ir/dag.h"
#include "dsl/nodes.h"

namespace kintile {

/// A term, with the variables of the dim that it is ordered along.
struct Candidates {
  NodeId term;
  NodeId index;
  VarSet bound;
};

/// False for an integer term that may need more than 32 bits.
bool fits_key(const Dag& graph, NodeId term);

/// `rank` is a variable, or kNone.
NodeId select_by_key(Dag& graph, Selection::Kind kind, const Candidates& candidates, int rank);

/// For terms that fit no key. `rivals` are the same terms under other variables. With a rank it
/// compares every pair.
NodeId select_by_comparing(Dag& graph, Selection::Kind kind, const Candidates& candidates,
                           const Candidates& rivals, int rank);

}  // namespace kintile
