// Partitions a box of flattened variables.
#pragma once

#include "compiler/ir/dag.h"

namespace kintile {

/// How much visible work lies before each index of each variable.
class WorkProfile {
 public:
  /// `fully_masked` may be kNone, for work that is spread evenly.
  WorkProfile(const Dag& graph, NodeId fully_masked, VarSet vars);

  bool is_even(int var) const { return sums_[var].empty(); }
  double before(int var, int64_t index) const;
  double within(int var, Range range) const {
    return before(var, range.end) - before(var, range.begin);
  }

 private:
  std::vector<std::vector<double>> sums_;  ///< At the edges of equal buckets.
  std::vector<int64_t> bucket_sizes_;
};

/// Flattens `vars`, outermost first, and cuts them into runs of equal work. The innermost is cut
/// at multiples of `grain`. Returns the boxes of run `part`, which has index zero if it is first.
std::vector<Box> contiguous_part(const Box& box, const std::vector<int>& vars, int64_t part,
                                 int64_t parts, int64_t grain, const WorkProfile& profile);

/// Every `parts`th block of the flattened `vars`, from block `part`. With `zigzags`, every other
/// round is dealt from the last part to the first.
std::vector<Box> cyclic_part(const Box& box, const std::vector<int>& vars, int64_t part,
                             int64_t parts, const std::vector<int64_t>& block_sizes, bool zigzags);

/// Run `part` of the flattened blocks, cut into runs of nearly equal length. With `singly`, each
/// block is a box of its own.
std::vector<Box> run_of_blocks(const Box& box, const std::vector<int>& vars, int64_t part,
                               int64_t parts, const std::vector<int64_t>& block_sizes, bool singly);

}  // namespace kintile
