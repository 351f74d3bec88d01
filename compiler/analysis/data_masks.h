// Tests, at run time, whether a mask on data hides a whole block.
#pragma once

#include "compiler/ir/dag.h"

namespace kintile {

struct BlockTest {
  NodeId hidden;  ///< The mask, element by element.
  /// An integer with no variables, which is zero only if `hidden` holds all over the block.
  NodeId count;
  /// Unless this is kNone, `hidden` also holds wherever this variable is `count` or more.
  int ends;
};

/// One past the last index of `var` at which the condition holds in the block; zero if there is
/// none.
NodeId end_in_block(Dag& graph, int var, NodeId condition);

/// True if `b` holds wherever `a` does, as their alternatives show.
bool implies(const Dag& graph, NodeId a, NodeId b);

/// Empty unless data hides some of the reduction's terms, and those cost far more than the test.
std::optional<BlockTest> block_test_of(Dag& graph, NodeId reduction);

}  // namespace kintile
