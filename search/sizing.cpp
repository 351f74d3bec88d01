#include "search/sizing.h"

#include <cmath>
#include <numeric>

#include "dsl/arrays.h"
#include "support/interrupt.h"

namespace kintile {
namespace {

/// Sizes that cut `span` into nearly equal blocks of whole grains, and powers of two; largest
/// first.
std::vector<int64_t> make_ladder(int64_t span, int64_t grain) {
  constexpr double kStep = 1.2;
  std::set<int64_t, std::greater<>> sizes{span};
  for (int64_t blocks = 2; blocks <= span / grain;
       blocks = std::max(blocks + 1, static_cast<int64_t>(static_cast<double>(blocks) * kStep))) {
    sizes.insert(round_up(ceil_div(span, blocks), grain));
  }
  for (int64_t size = 1; size < span; size *= 2) sizes.insert(size);
  return {sizes.begin(), sizes.end()};
}

/// Sizes that give each of `parts` the same number of blocks: one, or else an even number, as they
/// are dealt back and forth.
std::vector<int64_t> dealt_ladder(int64_t span, int64_t parts, int64_t grain) {
  std::set<int64_t, std::greater<>> sizes;
  for (int64_t rounds = 1; sizes.empty() || *sizes.rbegin() > grain;
       rounds = round_up(rounds + 1 + rounds / 4, 2)) {
    const int64_t size = ceil_div(span, parts * rounds);
    sizes.insert({size, round_up(size, grain)});
  }
  return {sizes.begin(), sizes.end()};
}

/// From the first that covers `span`.
std::vector<int64_t> powers_of_two(int64_t span) {
  std::vector<int64_t> sizes;
  for (auto size = static_cast<int64_t>(std::bit_ceil<uint64_t>(span)); size >= 1; size /= 2)
    sizes.push_back(size);
  return sizes;
}

}  // namespace

Sizing::Sizing(CandidateEvaluator& evaluator, const CandidateEvaluator::Structure& whole)
    : evaluator_(evaluator), calls_(whole.nest.directives) {
  const Stage& stage = evaluator.stage();
  const std::optional<VarSet> grained = evaluator.grained_vars();
  VarSet cyclic = 0;
  for (const Split& split : whole.mapping().splits) cyclic |= split.cyclic ? split.set : 0;
  for (int at = 0; at < std::ssize(calls_); ++at) {
    auto* call = std::get_if<TileCall>(&calls_[at].call);
    if (!call || call->size) continue;
    int64_t span = 1;
    int64_t unit = 1;  // Of the innermost part that can be cut.
    VarSet vars = 0;
    bool rotated = false;
    for (const Loop& loop : whole.nest.loops) {
      if (loop.directive != at) continue;
      // Until its size is known, a cyclic dim is one block on one tile.
      const int64_t shard =
          ceil_div(whole.mapping().spans[loop.var], whole.mapping().shard_count(loop));
      if (vars == 0 || span == unit)
        span = std::max<int64_t>(shard, 1) *
               std::max<int64_t>(stage.graph.vars[loop.var].unit.value(), 1);
      unit = std::max<int64_t>(stage.graph.vars[loop.var].unit.value(), 1);
      vars |= bit(loop.var);
      rotated |= !loop.rotation.empty();
    }
    const bool is_batch = vars != 0 && is_subset(vars, stage.batch);
    const int64_t grain = is_batch ? 1 : evaluator.traits().block_grain;
    Open& open = open_.emplace_back(Open{at, vars,
                                         evaluator.traits().grid_of_blocks
                                             ? powers_of_two(span / unit)
                                             : make_ladder(span / unit, ceil_div(grain, unit)),
                                         kNone});
    for (const Split& split : whole.mapping().splits) {
      if (!split.cyclic || is_batch || unit > 1 || (split.set & vars) == 0 ||
          evaluator.traits().shared_memory)
        continue;
      // The blocks of the other variables fill the rounds too.
      const auto others = static_cast<int64_t>(
          std::min(volume(stage.graph.whole_box(), split.set & ~vars), 0x1p30));
      open.ladder = dealt_ladder(stage.graph.vars[*Members{vars}].size,
                                 split.parts / std::gcd<int64_t>(split.parts, others), grain);
    }
    if (grained) {
      const int64_t step = (vars & *grained) != 0 ? grain : span / unit > 1 ? 0 : 1;
      open.ladder[0] = round_up(open.ladder[0], std::max<int64_t>(step, 1));
      std::erase_if(open.ladder,
                    [&](int64_t size) { return step == 0 ? size > 1 : size % step != 0; });
    }
    for (int64_t& size : open.ladder) size *= unit;
    // On a grid, a reduction is split into whole blocks of its loop.
    const bool is_split =
        evaluator.traits().grid_of_blocks && (vars & whole.nest.distributed & stage.reduced) != 0;
    const bool optional = calls_[at].is_derived() && !rotated && !is_split &&
                          (vars & cyclic & ~stage.batch) == 0 &&
                          (is_batch || open.ladder[0] >= span);
    if (optional && is_batch) open.needless_rung = static_cast<int>(open.ladder.size()) - 1;
    if (optional && (vars & stage.batch) == 0) open.needless_rung = 0;
  }
}

Directives Sizing::calls_at(const Point& point) const {
  Directives calls = calls_;
  for (size_t at = open_.size(); at-- > 0;) {
    std::get<TileCall>(calls[open_[at].directive].call).size = open_[at].ladder[point[at]];
    if (point[at] == open_[at].needless_rung) calls.erase(calls.begin() + open_[at].directive);
  }
  return calls;
}

uint64_t Sizing::structure_of(const Point& point) const {
  uint64_t key = 0;
  for (size_t at = 0; at < open_.size(); ++at) key = hash_step(key, drops_loop(point, at) ? 1 : 2);
  return key;
}

Sizing::Verdict Sizing::visit(const Point& point, bool only_if_fits) {
  if (const auto known = seen_.find(point);
      known != seen_.end() && (only_if_fits || std::isfinite(known->second.cycles)))
    return known->second;
  poll_interrupt();
  auto [entry, added] = structures_.try_emplace(structure_of(point));
  if (added) {
    Directives calls = calls_;
    for (size_t at = open_.size(); at-- > 0;) {
      if (drops_loop(point, at)) calls.erase(calls.begin() + open_[at].directive);
    }
    if (auto prepared = evaluator_.prepare(std::move(calls))) entry->second = std::move(*prepared);
  }
  if (!entry->second) return {inf, 0, inf};
  int removed = 0;
  for (size_t at = 0; at < open_.size(); ++at) {
    if (drops_loop(point, at)) {
      ++removed;
    } else {
      entry->second->nest.resize(evaluator_.stage().graph, open_[at].directive - removed,
                                 open_[at].ladder[point[at]]);
    }
  }
  return seen_[point] = evaluator_.evaluate(*entry->second, only_if_fits);
}

/// Halves the size that frees the most memory for the least time, until the blocks fit.
bool Sizing::shrink(Point& point) {
  constexpr double kLeastLoss = 0.02;
  for (Verdict now = visit(point, false); now.overflow > 1;) {
    Point best;
    double best_price = inf;
    for (size_t at = 0; at < open_.size(); ++at) {
      const std::vector<int64_t>& ladder = open_[at].ladder;
      Point next = point;
      while (next[at] + 1 < std::ssize(ladder) && 3 * ladder[next[at]] > 2 * ladder[point[at]])
        ++next[at];
      if (next == point) continue;
      const Verdict then = visit(next, false);
      // A first cut may free nothing, since it brings a second slot. Then the largest size goes.
      const double freed = std::max(std::log(now.overflow / then.overflow),
                                    1e-4 * std::log(static_cast<double>(ladder[point[at]])));
      const double price = (std::max(then.cycles / now.cycles - 1, 0.0) + kLeastLoss) / freed;
      if (!best.empty() && !(price < best_price)) continue;
      best = next;
      best_price = std::isnan(price) ? inf : price;
    }
    if (best.empty()) return false;
    point = best;
    now = visit(point, false);
  }
  return true;
}

bool Sizing::improve(Point& point, bool in_pairs) {
  constexpr double kLeastGain = 1e-4;
  Point best = point;
  double best_cycles = visit(point, true).cycles * (1 - kLeastGain);
  const auto consider = [&](size_t at, int step, size_t other, int other_step) {
    Point next = point;
    next[at] = std::clamp<int>(next[at] + step, 0, static_cast<int>(open_[at].ladder.size()) - 1);
    next[other] = std::clamp<int>(next[other] + other_step, 0,
                                  static_cast<int>(open_[other].ladder.size()) - 1);
    const Verdict verdict = visit(next, true);
    if (verdict.overflow > 1 || verdict.cycles >= best_cycles) return;
    best = next;
    best_cycles = verdict.cycles;
  };
  for (size_t at = 0; at < open_.size(); ++at) {
    // Far rungs too, as the cost is flat between the sizes at which a cache overflows.
    for (int rung = 0; !in_pairs && rung < std::ssize(open_[at].ladder); ++rung) {
      if (rung % 4 == 0 || std::abs(rung - point[at]) <= 2) consider(at, rung - point[at], at, 0);
    }
    for (size_t other = 0; in_pairs && other < open_.size(); ++other) {
      if (other == at) continue;
      for (const auto& [grow, cut] : {std::pair(1, 1), {1, 2}, {1, 3}, {3, 1}, {3, 3}, {100, 6}})
        consider(at, -grow, other, cut);
    }
  }
  return std::exchange(point, best) != best;
}

std::vector<Candidate> Sizing::best_seen(size_t count) const {
  std::vector<std::pair<double, const Point*>> ranked;
  for (const auto& [point, verdict] : seen_) {
    if (verdict.overflow <= 1) ranked.emplace_back(verdict.cycles, &point);
  }
  std::ranges::stable_sort(ranked, {}, &std::pair<double, const Point*>::first);
  std::vector<Candidate> candidates;
  std::set<uint64_t> structures;
  for (const auto& [cycles, point] : ranked) {
    const bool is_new =
        structures.insert(structure_of(*point)).second && structures.size() <= count;
    if (candidates.size() < count || is_new)
      candidates.push_back(
          {calls_at(*point), cycles, seen_.at(*point).steps, seen_.at(*point).loads});
  }
  return candidates;
}

std::vector<Candidate> Sizing::descend(size_t count, VarSet cut_together) {
  constexpr int64_t kUsualBlock = 128;
  Point point;
  for (const Open& open : open_) point.push_back(std::max(open.needless_rung, 0));
  // Some work is saved only once several dims are cut, which no single step shows.
  Point cut = point;
  for (size_t at = 0; at < open_.size(); ++at) {
    while ((open_[at].vars & cut_together) != 0 && open_[at].ladder[cut[at]] > kUsualBlock)
      ++cut[at];
  }
  const bool tries_cut = cut != point;
  if (!shrink(point)) return {{calls_at(point)}};
  const auto settle = [&](Point& from) {
    while (improve(from, false) || improve(from, true)) {
    }
  };
  settle(point);
  if (tries_cut && shrink(cut)) settle(cut);
  return best_seen(count);
}

std::vector<Candidate> Sizing::all() {
  std::vector<std::vector<int>> rungs;
  Shape counts;
  for (const Open& open : open_) {
    rungs.emplace_back();
    for (int rung = 0; rung < std::ssize(open.ladder); ++rung) {
      constexpr int64_t kSmallest = 16;
      const int64_t size = open.ladder[rung];
      if (rung == 0 || rung == open.needless_rung ||
          (std::has_single_bit(static_cast<uint64_t>(size)) && size >= kSmallest))
        rungs.back().push_back(rung);
    }
    counts.push_back(std::ssize(rungs.back()));
  }
  Shape index(counts.size());
  do {
    Point point;
    for (size_t at = 0; at < index.size(); ++at) point.push_back(rungs[at][index[at]]);
    visit(point, true);
  } while (advance(index, counts));
  return best_seen(seen_.size());
}

}  // namespace kintile
