#include "targets/mesh/lockstep.h"

#include <cmath>

namespace kintile::mesh {
namespace {

/// Past this many blocks, work items and steps are sampled.
constexpr double kMostBlocks = 6000;
constexpr int64_t kMostRepeats = 3;
constexpr int kMostSlots = 4;
/// Fitted. A slot is free for this share of its step, as the engines work ahead of each other.
constexpr double kUnreadShare = 0.75;

class Group {
 public:
  Group(const MappedStage& stage, const Blocking& blocking, int scope, const BandBlocks& band,
        size_t own, const TransferTimes& times)
      : stage_(stage),
        band_(band),
        times_(times),
        loop_(stage.nest.loops[stage.program.scopes[scope].loop]),
        scope_(scope),
        blocks_(blocking.extents_in(scope)),
        slots_(std::clamp(times.slots, 1, kMostSlots)) {
    const Mapping& mapping = stage.mapping;
    for (const TileWork& work : mapping.tiles) {
      if (work.coords.position(Groups) != mapping.tiles[own].coords.position(Groups)) continue;
      Tile& tile = tiles_.emplace_back(Tile{&work, mapping.steps_of(loop_)});
      tile.steps.size = band.col_block;
      tile.steps.first_shard = mapping.first_shard(loop_, work.coords);
      for (const WorkItem& item : work.items) ids_.push_back(item.id);
    }
    std::ranges::sort(ids_);
    ids_.erase(std::unique(ids_.begin(), ids_.end()), ids_.end());
    const auto trips = static_cast<double>(blocking.trips(stage.program.scopes[scope].loop));
    most_steps_ = std::max<int64_t>(
        static_cast<int64_t>(kMostBlocks / (trips * static_cast<double>(tiles_.size()))), 8);
  }

  Lockstep run() {
    const int64_t items = std::min(std::ssize(ids_), most_steps_);
    for_each_sampled(std::ssize(ids_), items, [&](int64_t at, double weight) {
      run_item(ids_[at], weight, std::max<int64_t>(most_steps_ / items, 4));
    });
    for (const Tile& tile : tiles_)
      result_.cycles = std::max(result_.cycles, tile.clock + tile.unhidden / 2);
    count_all_blocks();
    return result_;
  }

 private:
  struct Tile {
    const TileWork* work;
    Steps<int64_t> steps;
    const Box* item = nullptr;
    Range rows{}, seen{}, unmasked{}, block{}, earlier{};
    double clock = 0;
    double unhidden = 0;  ///< Of its last block: the work of the less busy engine.
    double arrival = 0, earlier_arrival = 0;
    std::array<double, kMostSlots> free_at{};
    int slot = 0, earlier_slot = 0;
    Tile* giver = nullptr;  ///< On a ring, the tile that has each block a step earlier.
  };

  /// How often the loops over other variables run the band.
  double repeats_of(const Box& item) const {
    double repeats = 1;
    for (int var = 0; var < std::ssize(item); ++var)
      repeats *= var == band_.row || var == band_.col
                     ? 1
                     : static_cast<double>(ceil_div(item[var].size(), blocks_[var]));
    return repeats;
  }

  void count_all_blocks() {
    constexpr int64_t kMostTiles = 32;
    constexpr int64_t kMostSamples = 3;
    const std::vector<TileWork>& all = stage_.mapping.tiles;
    result_.all_blocks = all.size() == tiles_.size() ? result_.group_blocks : 0;
    for_each_sampled(
        all.size() == tiles_.size() ? 0 : std::ssize(all), kMostTiles,
        [&](int64_t tile, double tiles) {
          for_each_sampled(
              std::ssize(all[tile].items), kMostSamples + 1, [&](int64_t at, double items) {
                const Box& item = all[tile].items[at].box;
                for_each_sampled(
                    band_.row_steps(item), kMostSamples, [&](int64_t step, double steps) {
                      const Range cols =
                          band_.in_blocks(item, band_.seen_by(item, band_.rows_at(item, step)));
                      result_.all_blocks +=
                          tiles * items * steps * repeats_of(item) *
                          static_cast<double>(ceil_div(cols.size(), band_.col_block));
                    });
              });
        });
  }

  /// The cycles of the busier engine and of the other: in one block, or with no columns, around the
  /// loop.
  std::pair<double, double> cost_of(int64_t rows, int64_t cols, bool is_unmasked) {
    const auto [known, added] = costs_.try_emplace({rows, cols, is_unmasked});
    if (!added) return known->second;
    const Program& program = stage_.program;
    Extents extents = blocks_;
    extents[band_.row] = rows;
    extents[band_.col] = std::max<int64_t>(cols, 1);
    std::array<double, kEngineCount> busy{};
    for (const Instruction& instruction : program.code) {
      const auto* compute = instruction.as<Compute>();
      if (!compute || program.is_within(instruction.scope, scope_) != (cols > 0)) continue;
      const Price& price = stage_.prices[*compute];
      busy[static_cast<size_t>(price.engine)] +=
          compute_cycles(program, *compute, price, stage_.machine, extents, is_unmasked);
    }
    return known->second = {std::max(busy[0], busy[1]), std::min(busy[0], busy[1])};
  }

  void run_item(int64_t id, double weight, int64_t most_steps) {
    int64_t steps = 0;
    double repeats = 1;
    for (Tile& tile : tiles_) {
      const auto found = std::ranges::lower_bound(tile.work->items, id, {}, &WorkItem::id);
      tile.item = found != tile.work->items.end() && found->id == id ? &found->box : nullptr;
      if (!tile.item) continue;
      steps = std::max(steps, band_.row_steps(*tile.item));
      repeats = std::max(repeats, repeats_of(*tile.item));
    }
    for (Tile& tile : tiles_) tile.giver = giver_of(tile);
    const int64_t rounds = std::clamp<int64_t>(
        most_steps / steps, 1, std::min(kMostRepeats, static_cast<int64_t>(repeats)));
    for (int64_t round = 0; round < rounds; ++round) {
      for_each_sampled(steps, most_steps, [&](int64_t step, double each) {
        run_row(step, weight * each * repeats / static_cast<double>(rounds));
      });
    }
  }

  Tile* giver_of(const Tile& tile) {
    for (size_t at = 0; tile.steps.shards > 1 && tile.item && at < tiles_.size(); ++at) {
      Tile& other = tiles_[at];
      if (other.item &&
          other.steps.first_shard == (tile.steps.first_shard + 1) % tile.steps.shards &&
          (*other.item)[band_.col] == (*tile.item)[band_.col])
        return &other;
    }
    return nullptr;
  }

  void run_row(int64_t row_step, double weight) {
    Range steps{INT64_MAX, 0};
    for (Tile& tile : tiles_) {
      tile.rows = tile.item ? band_.rows_at(*tile.item, row_step) : Range{};
      tile.seen = tile.item ? band_.seen_by(*tile.item, tile.rows) : Range{};
      tile.block = {};
      if (tile.seen.empty()) continue;
      tile.unmasked = band_.seen_by_all(*tile.item, tile.rows);
      const Range own = tile.steps.meeting((*tile.item)[band_.col], tile.seen);
      steps = {std::min(steps.begin, own.begin), std::max(steps.end, own.end)};
    }
    for_each_sampled(std::max<int64_t>(steps.size(), 0), static_cast<int64_t>(kMostBlocks),
                     [&](int64_t at, double each) { run_step(steps.begin + at, weight * each); });
    for (Tile& tile : tiles_) {
      if (!tile.rows.empty()) tile.clock += weight * cost_of(tile.rows.size(), 0, true).first;
      if (times_.each_combine > 0) tile.clock += weight * std::exchange(tile.unhidden, 0) / 2;
    }
    // Tiles with the same rows have other parts of the columns, and combine their results.
    for (Tile& tile : tiles_) {
      tile.arrival = tile.clock;
      for (const Tile& other : tiles_) {
        if (other.rows == tile.rows && !tile.rows.empty())
          tile.arrival = std::max(
              tile.arrival, other.clock + (&other == &tile ? 0 : weight * times_.each_combine));
      }
    }
    for (Tile& tile : tiles_) tile.clock = tile.arrival;
  }

  void run_step(int64_t step, double weight) {
    active_.clear();
    for (Tile& tile : tiles_) {
      tile.earlier = std::exchange(
          tile.block,
          tile.seen.empty() ? Range{} : tile.steps.block((*tile.item)[band_.col], step));
      tile.earlier_arrival = tile.arrival;
      tile.earlier_slot = tile.slot;
      if (tile.block.clipped_to(tile.seen).empty()) tile.block = {};
      if (!tile.block.empty()) active_.push_back(&tile);
    }
    for (std::span<Tile*> left = active_; !left.empty();) {
      const Range block = left[0]->block;
      const size_t count = !times_.is_shared || left[0]->giver
                               ? 1
                               : left.size() - std::ranges::partition(left, [&](const Tile* tile) {
                                                 return tile->block == block;
                                               }).size();
      bring(left.first(count), weight);
      left = left.subspan(count);
    }
    for (Tile* tile : active_) {
      const auto [busier, other] = cost_of(tile->rows.size(), tile->block.size(),
                                           tile->block.clipped_to(tile->unmasked) == tile->block);
      const double cycles = weight * busier;
      tile->unhidden = other;
      tile->clock = std::max(tile->clock, tile->arrival) + cycles;
      tile->free_at[tile->slot] = tile->clock - cycles * kUnreadShare;
      result_.group_blocks += weight;
    }
  }

  /// A block leaves once all the tiles that share it have a free slot.
  void bring(std::span<Tile*> sharing, double weight) {
    double start = 0;
    for (Tile* tile : sharing)
      start = std::max(start, tile->free_at[tile->slot = (tile->slot + 1) % slots_]);
    Tile* giver = sharing[0]->giver;
    if (giver && giver->earlier == sharing[0]->block) {
      sharing[0]->arrival = std::max(start, giver->earlier_arrival) + weight * times_.shift;
      giver->free_at[giver->earlier_slot] =
          std::max(giver->free_at[giver->earlier_slot], sharing[0]->arrival);
      return;
    }
    result_.fetched_blocks += weight;
    for (Tile* tile : sharing)
      tile->arrival = start + weight * (times_.load +
                                        times_.each_stop * static_cast<double>(sharing.size() - 1));
  }

  const MappedStage& stage_;
  const BandBlocks& band_;
  const TransferTimes& times_;
  const Loop& loop_;
  int scope_;
  Extents blocks_;
  int slots_;
  int64_t most_steps_;
  std::vector<Tile> tiles_;
  std::vector<Tile*> active_;
  std::vector<int64_t> ids_;
  std::map<std::tuple<int64_t, int64_t, bool>, std::pair<double, double>> costs_;
  Lockstep result_;
};

}  // namespace

Lockstep run_in_step(const MappedStage& stage, const Blocking& blocking, int scope,
                     const BandBlocks& band, size_t own, const TransferTimes& times) {
  return Group(stage, blocking, scope, band, own, times).run();
}

}  // namespace kintile::mesh
