#include "cost/band.h"

namespace kintile {

Band band_of(const Dag& graph, NodeId fully_masked) {
  Band band;
  BoxExpr box;
  for (int var = 0; var < std::ssize(graph.vars); ++var)
    box.push_back({IndexExpr::symbol(2 * var, "begin"), IndexExpr::symbol(2 * var + 1, "end")});
  for (const int var : Members{graph[fully_masked].free}) {
    const VisibleRange visible = visible_range(graph, fully_masked, var, box);
    if (!visible.is_exact) return {};
    band.emplace(var, visible.range);
  }
  return band.size() == 2 ? band : Band();
}

BandBlocks::BandBlocks(const Band& band, int col_var, const Extents& block_sizes)
    : row((band.begin()->first == col_var ? *band.rbegin() : *band.begin()).first),
      col(col_var),
      row_block(block_sizes[row]),
      col_block(block_sizes[col]),
      seen_(&band.at(col)) {}

Range BandBlocks::rows_at(const Box& item, int64_t step) const {
  const int64_t first = item[row].begin + step * row_block;
  return Range{first, first + row_block}.clipped_to(item[row]);
}

Range BandBlocks::seen_by(const Box& item, Range rows) const {
  const std::pair<const Box&, Range> at{item, rows};
  const std::function<int64_t(int)> bound = [this, &at](int symbol) {
    const Range range = symbol / 2 == row ? at.second : at.first[symbol / 2];
    return symbol % 2 == 0 ? range.begin : range.end;
  };
  return rows.empty() ? Range{} : Range{seen_->begin.evaluate(bound), seen_->end.evaluate(bound)};
}

Range BandBlocks::in_blocks(const Box& item, Range cols, bool inwards) const {
  const Range whole = item[col];
  if (cols.empty()) return {};
  const auto edge = [&](int64_t at, bool up) {
    const int64_t blocks =
        up ? ceil_div(at - whole.begin, col_block) : (at - whole.begin) / col_block;
    return at == whole.end ? at : std::min(whole.end, whole.begin + blocks * col_block);
  };
  const Range blocks{edge(cols.begin, inwards), edge(cols.end, !inwards)};
  return blocks.empty() ? Range{} : blocks;
}

std::pair<double, double> BandBlocks::shares_of(const Box& item) const {
  constexpr int64_t kMostSteps = 12;
  double visible = 0;
  double unmasked = 0;
  for_each_sampled(row_steps(item), kMostSteps, [&](int64_t step, double weight) {
    const Range rows = rows_at(item, step);
    weight *= static_cast<double>(rows.size());
    visible += weight * static_cast<double>(in_blocks(item, seen_by(item, rows)).size());
    unmasked += weight * static_cast<double>(in_blocks(item, seen_by_all(item, rows), true).size());
  });
  return {std::min(visible / volume(item, bit(row) | bit(col)), 1.0),
          visible > 0 ? unmasked / visible : 0};
}

}  // namespace kintile
