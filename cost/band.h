// Masks that are bands, such as causal ones and windows: each row sees one run of columns.
#pragma once

#include "compiler/analysis/mask_bounds.h"
#include "compiler/memory/sram.h"

namespace kintile {

/// By each of the mask's two variables: what a block of the other sees of it. Symbols 2v and
/// 2v + 1 are where variable v begins and ends. Empty if the mask is no band.
using Band = std::map<int, RangeExpr>;

Band band_of(const Dag& graph, NodeId fully_masked);

/// A band in blocks. `col` is the variable of the inner loop, and `row` the other.
class BandBlocks {
 public:
  BandBlocks(const Band& band, int col_var, const Extents& block_sizes);

  int row, col;
  int64_t row_block, col_block;

  int64_t row_steps(const Box& item) const { return ceil_div(item[row].size(), row_block); }
  /// Empty past the work item's last step.
  Range rows_at(const Box& item, int64_t step) const;
  Range seen_by(const Box& item, Range rows) const;
  Range seen_by_all(const Box& item, Range rows) const {
    return seen_by(item, {rows.begin, rows.begin + 1})
        .clipped_to(seen_by(item, {rows.end - 1, rows.end}));
  }
  /// The columns, widened to whole blocks, or with `inwards` narrowed.
  Range in_blocks(const Box& item, Range cols, bool inwards = false) const;
  /// The share of a work item that is in blocks that run, and the share of those with no mask.
  std::pair<double, double> shares_of(const Box& item) const;

 private:
  const RangeExpr* seen_;
};

/// Calls `visit(index, weight)` for at most `most` of `count` indices, which stand for all.
template <typename Visit>
void for_each_sampled(int64_t count, int64_t most, Visit visit) {
  const int64_t taken = std::min(count, most);
  for (int64_t at = 0; at < taken; ++at)
    visit((2 * at + 1) * count / (2 * taken),
          static_cast<double>(count) / static_cast<double>(taken));
}

}  // namespace kintile
