#include "cost/masked_steps.h"

namespace kintile {
namespace {

/// Longer loops over the rows are sampled.
constexpr int64_t kMostRowSteps = 12;

class Counter {
 public:
  Counter(const MappedStage& stage, const Band& band, int col, const Extents& cell)
      : seen_(band.at(col)),
        row_((band.begin()->first == col ? *band.rbegin() : *band.begin()).first),
        col_(col),
        row_block_(cell[row_]),
        col_block_(cell[col]) {
    const Loop& loop = *stage.nest.first_loop(col);
    steps_ = stage.mapping.steps_of(loop);
    steps_.size = col_block_;
  }

  int64_t row_steps(const Box& box) const { return ceil_div(box[row_].size(), row_block_); }

  /// Calls `visit(step, weight)` for steps that stand for all of them.
  template <typename Visit>
  static void sample(int64_t steps, Visit visit) {
    const int64_t taken = std::min(steps, kMostRowSteps);
    for (int64_t at = 0; at < taken; ++at)
      visit((2 * at + 1) * steps / (2 * taken),
            static_cast<double>(steps) / static_cast<double>(taken));
  }

  Range rows_at(const Box& box, int64_t step) const {
    return Range{box[row_].begin + step * row_block_, box[row_].begin + (step + 1) * row_block_}
        .clipped_to(box[row_]);
  }

  Range seen_by(const Box& box, Range rows) const {
    const std::function<int64_t(int)> bound = [&](int symbol) {
      const Range range = symbol / 2 == row_ ? rows : box[symbol / 2];
      return symbol % 2 == 0 ? range.begin : range.end;
    };
    return rows.empty() ? Range{} : Range{seen_.begin.evaluate(bound), seen_.end.evaluate(bound)};
  }

  /// The columns, widened to whole blocks, or with `inwards` narrowed.
  Range in_blocks(const Box& box, Range cols, bool inwards) const {
    const Range whole = box[col_];
    if (cols.empty()) return {};
    const auto edge = [&](int64_t at, bool up) {
      const int64_t blocks =
          up ? ceil_div(at - whole.begin, col_block_) : (at - whole.begin) / col_block_;
      return at == whole.end ? at : std::min(whole.end, whole.begin + blocks * col_block_);
    };
    const Range blocks{edge(cols.begin, inwards), edge(cols.end, !inwards)};
    return blocks.empty() ? Range{} : blocks;
  }

  /// The work of the blocks that run, and of those that need no test.
  std::pair<double, double> work_of(const Box& box) const {
    std::pair<double, double> work;
    sample(row_steps(box), [&](int64_t step, double weight) {
      const Range rows = rows_at(box, step);
      const Range by_all = seen_by(box, {rows.begin, rows.begin + 1})
                               .clipped_to(seen_by(box, {rows.end - 1, rows.end}));
      weight *= static_cast<double>(rows.size());
      work.first += weight * static_cast<double>(in_blocks(box, seen_by(box, rows), false).size());
      work.second += weight * static_cast<double>(in_blocks(box, by_all, true).size());
    });
    return work;
  }

  /// The work for which the last of the tiles is busy or waits.
  double work_in_step(std::span<const Box> peers) const {
    std::vector<Peer> tiles(peers.size());
    int64_t steps = 0;
    for (const Box& box : peers) steps = std::max(steps, row_steps(box));
    sample(steps, [&](int64_t step, double weight) {
      for (size_t at = 0; at < peers.size(); ++at) {
        Peer& tile = tiles[at];
        tile.rows = rows_at(peers[at], step);
        tile.whole = peers[at][col_];
        tile.cols = in_blocks(peers[at], seen_by(peers[at], tile.rows), false);
      }
      steps_.shards > 1 ? pass_round(tiles, weight) : share_blocks(tiles, weight);
      for (Peer& tile : tiles) {
        for (const Peer& other : tiles) {
          if (other.rows == tile.rows && !tile.rows.empty())
            tile.clock = std::max(tile.clock, other.clock);
        }
      }
    });
    return std::ranges::max(tiles, {}, &Peer::clock).clock;
  }

  double whole_work(const Box& box) const { return volume(box, bit(row_) | bit(col_)); }

 private:
  struct Peer {
    Range rows, whole, cols;
    double clock = 0;
  };

  /// A block is loaded when all that need it are ready, and the one with the most rows ends last.
  static void share_blocks(std::vector<Peer>& tiles, double weight) {
    std::vector<int64_t> edges;
    for (const Peer& tile : tiles) edges.insert(edges.end(), {tile.cols.begin, tile.cols.end});
    std::ranges::sort(edges);
    edges.erase(std::unique(edges.begin(), edges.end()), edges.end());
    for (size_t at = 0; at + 1 < edges.size(); ++at) {
      const auto needs = [&](const Peer& tile) {
        return tile.cols.begin <= edges[at] && edges[at] < tile.cols.end;
      };
      double start = 0;
      int64_t rows = 0;
      for (const Peer& tile : tiles) {
        if (!needs(tile)) continue;
        start = std::max(start, tile.clock);
        rows = std::max(rows, tile.rows.size());
      }
      for (Peer& tile : tiles) {
        if (needs(tile))
          tile.clock = start + weight * static_cast<double>(rows * (edges[at + 1] - edges[at]));
      }
    }
  }

  /// On a ring a tile waits for its neighbours, but only for the blocks that they need too.
  static void pass_round(std::vector<Peer>& tiles, double weight) {
    double longest = 0;
    for (const Peer& tile : tiles)
      longest = std::max(longest, static_cast<double>(tile.rows.size() * tile.cols.size()));
    for (Peer& tile : tiles) tile.clock += weight * longest;
  }

  const RangeExpr& seen_;
  int row_, col_;
  int64_t row_block_, col_block_;
  Steps<int64_t> steps_{};
};

}  // namespace

Band band_of(const Graph& graph, NodeId fully_masked) {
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

MaskedSteps count_masked_steps(const MappedStage& stage, const Band& band, int col, const Box& own,
                               std::span<const Box> peers, const Extents& cell) {
  const Counter counter(stage, band, col, cell);
  const auto [visible, unmasked] = counter.work_of(own);
  if (visible == 0) return {0, 0, 1};
  return {std::min(visible / counter.whole_work(own), 1.0), unmasked / visible,
          peers.size() < 2 ? 1 : std::max(counter.work_in_step(peers) / visible, 1.0)};
}

}  // namespace kintile
