#include "cost/trip_counts.h"

#include <cmath>
#include <numeric>

#include "compiler/analysis/intervals.h"

namespace kintile {
namespace {

constexpr size_t kMostParts = 6;

std::vector<TileSample::Part> parts_of(const TileWork& work, bool by_position) {
  std::vector<TileSample::Part> parts;
  const auto same_size = [](Range a, Range b) { return a.size() == b.size(); };
  const size_t step = (work.items.size() + kMostParts - 1) / kMostParts;
  for (size_t at = 0; at < work.items.size(); ++at) {
    const Box& box = work.items[at].box;
    auto like = std::ranges::find_if(parts, [&](const TileSample::Part& part) {
      return std::ranges::equal(part.box, box, same_size);
    });
    // Under a mask, only a neighbouring work item is like this one.
    if (by_position) like = at % step == 0 ? parts.end() : parts.end() - 1;
    if (like == parts.end()) like = parts.insert(like, {box, 0});
    ++like->count;
    // The middle one stands for a run best.
    if (by_position)
      like->box =
          work.items[at - static_cast<size_t>(like->count - static_cast<double>(at / step % 2)) / 2]
              .box;
  }
  return parts;
}

/// Tiles that share loads wait for each other, though each sees other blocks. That stretches the
/// visible work by about this much.
double stretch_in_step(const MappedStage& stage, NodeId fully_masked) {
  constexpr double kEachDoubling = 0.2;
  double tiles = 1;
  for (const Split& split : stage.mapping.splits) {
    const bool differ = (split.set & stage.program.graph[fully_masked].free) != 0 && !split.cyclic;
    const bool reduce = std::ranges::any_of(stage.program.code, [&](const Instruction& at) {
      return at.as<Reduce>() && (at.as<Reduce>()->vars & split.set) != 0;
    });
    // The busiest tile then sees nearly all of its blocks anyway.
    if (differ && reduce) return 1;
    if (differ && split.axis != Groups && !stage.traits.shared_memory) tiles *= split.parts;
  }
  return 1 + kEachDoubling * std::log2(tiles);
}

/// True if the mask is `owner[j] == i`, so that each `j` is seen by just one `i`.
bool picks_owner(const Dag& graph, const SkipUnless& skip) {
  const auto is_pair = [&](const Node& index, const Node& owner) {
    return index.kind == Kind::Index && index.free == skip.kept && owner.has_data &&
           owner.free == skip.reduced;
  };
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (!graph.is_map(id, Op::Equal)) continue;
    const Node &a = graph[graph[id].operands[0]], &b = graph[graph[id].operands[1]];
    if (is_pair(a, b) || is_pair(b, a)) return true;
  }
  return false;
}

}  // namespace

TileSample sample_tiles(const Program& program, const Mapping& mapping) {
  constexpr int kWorkLimit = 16;
  const NodeId fully_masked = mask_of(program);
  const std::vector<int64_t> cell(program.graph.vars.size(), 1);
  std::vector<double> whole;
  std::vector<double> visible;
  for (const TileWork& work : mapping.tiles) {
    whole.push_back(0);
    visible.push_back(0);
    for (const TileSample::Part& part : parts_of(work, fully_masked != kNone)) {
      const double size = part.count * std::max(volume(part.box), 1.0);
      whole.back() += size;
      visible.back() += fully_masked == kNone
                            ? size
                            : size * (1e-3 + unmasked_fraction(program.graph, fully_masked,
                                                               part.box, cell, kWorkLimit, 0.5));
    }
  }
  TileSample sample;
  if (mapping.tiles.empty()) return sample;
  const double total = std::accumulate(visible.begin(), visible.end(), 0.0);
  int cols = 1;
  for (const TileWork& work : mapping.tiles) cols = std::max(cols, work.coords.tile.col + 1);
  const auto band = std::make_shared<const Band>(
      fully_masked == kNone ? Band() : band_of(program.graph, fully_masked));
  // The tile with the most ground to cover has the most partly masked blocks.
  for (const auto tile : std::set{std::ranges::max_element(visible) - visible.begin(),
                                  std::ranges::max_element(whole) - whole.begin()}) {
    sample.busiest.push_back(
        {parts_of(mapping.tiles[tile], fully_masked != kNone),
         std::min<double>(total / visible[tile], static_cast<double>(visible.size())), cols,
         static_cast<size_t>(tile),
         std::accumulate(whole.begin(), whole.end(), 0.0) / whole[tile]});
    if (band->empty()) continue;
    for (TileSample::Part& part : sample.busiest.back().parts) part.band = band;
  }
  return sample;
}

void TripCounts::Sizes::add(int64_t extent, double count) {
  if (extent <= 0 || count <= 0) return;
  const auto known = static_cast<int>(std::find(extents.begin(), extents.begin() + kinds, extent) -
                                      extents.begin());
  const int kind = std::min(known, kMostKinds - 1);
  kinds = std::max(kinds, kind + 1);
  extents[kind] = std::max(extents[kind], extent);
  counts[kind] += count;
  total += count;
}

TripCounts::TripCounts(const MappedStage& stage, const TileSample::Part& part)
    : stage_(stage),
      box_(part.box),
      loops_(stage.nest.loops.size()),
      weights_(stage.program.scopes.size(), part.count) {
  constexpr int kWorkLimit = 40;
  for (const auto& [var, share] : stage.source.usual_shares) {
    // The busiest tile is the one with the first blocks.
    const double usual = std::ceil(share * static_cast<double>(stage.program.graph.vars[var].size));
    if (stage.traits.cuts_blocks_short)
      box_[var].end = std::min(box_[var].end, box_[var].begin + static_cast<int64_t>(usual));
  }
  std::array<int, kMaxVars> last{};
  last.fill(kNone);
  for (int at = 0; at < std::ssize(loops_); ++at) {
    const Loop& loop = stage.nest.loops[at];
    Sizes outer;
    if (last[loop.var] == kNone) outer.add(box_[loop.var].size(), 1);
    if (last[loop.var] != kNone) outer = loops_[last[loop.var]];
    last[loop.var] = at;
    const Steps<int64_t> steps = stage.mapping.steps_of(loop);
    for (int kind = 0; kind < outer.kinds; ++kind) {
      steps.for_each_size(outer.extents[kind], [&](int64_t size, int64_t count) {
        loops_[at].add(size, outer.counts[kind] * static_cast<double>(count));
      });
    }
  }

  const Program& program = stage.program;
  for (const Instruction& instruction : program.code) {
    const auto* begin = instruction.as<LoopBegin>();
    if (!begin) continue;
    const Scope& scope = program.scopes[begin->body];
    weights_[begin->body] = weights_[scope.parent];
    if (begin->fully_masked == kNone ||
        !has(program.graph[begin->fully_masked].free, stage.nest.loops[scope.loop].var))
      continue;
    Extents cell = cell_in(begin->body);
    const int var = stage.nest.loops[scope.loop].var;
    if (part.band && begin->fully_masked == mask_of(program) && stage.traits.exact_rates) {
      const auto [visible, unmasked] = BandBlocks(*part.band, var, cell).shares_of(box_);
      weights_[begin->body] = part.count * visible;
      unmasked_[begin->body] = unmasked;
      continue;
    }
    int64_t& own = cell[var];
    if (stage.layout.trim_grain != 0) own = std::min(own, stage.layout.trim_grain);
    const double visible =
        unmasked_fraction(program.graph, begin->fully_masked, box_, cell, kWorkLimit, 0.5);
    weights_[begin->body] =
        part.count * std::min(visible * stretch_in_step(stage, begin->fully_masked), 1.0);
  }
  for (int at = 0; stage.traits.shared_memory && at < std::ssize(program.code); ++at) {
    if (const auto* skip = program.code[at].as<SkipUnless>()) weigh_skip(*skip, at);
  }
}

/// The data is not known, so this takes it to be usual: a length that hides the last part of a dim,
/// or segments that leave a narrow band of pairs. Large blocks blur the edge of either.
void TripCounts::weigh_skip(const SkipUnless& skip, int position) {
  constexpr double kUsualLength = 0.7;
  constexpr double kUsualBand = 1.0 / 16;
  const Program& program = stage_.program;
  const int scope = program.code[position].scope;
  // Of pages and their slots, it is the pages that a mask tells apart.
  const auto blur = [&](VarSet vars) {
    double share = 1;
    for (int64_t longest = 0; const int var : Members{vars}) {
      const int64_t size = program.graph.vars[var].size;
      if (size <= longest) continue;
      const int loop = program.scopes[scope].innermost[var];
      share = static_cast<double>(loop == kNone ? box_[var].size() : loops_[loop].extents[0]) /
              static_cast<double>(longest = size);
    }
    return share;
  };
  constexpr double kFewRows = 64;
  const VarSet rows = skip.kept & ~stage_.source.batch;
  const bool is_band = volume(program.graph.whole_box(), rows) > kFewRows;
  const double passes = std::min(
      picks_owner(program.graph, skip) ? blur(skip.kept) + blur(skip.reduced)
      : is_band                        ? kUsualBand + blur(rows) + blur(skip.reduced)
                : kUsualLength + (stage_.traits.cuts_blocks_short ? 0 : blur(skip.reduced) / 2),
      1.0);
  if (skip.reduced == 0) return;
  skips_.emplace_back(position, passes);
  for (int inner = 0; inner < std::ssize(weights_); ++inner) {
    if (program.is_within(inner, scope)) weights_[inner] *= passes;
  }
}

Extents TripCounts::cell_in(int scope) const {
  const std::vector<int>& innermost = stage_.program.scopes[scope].innermost;
  Extents cell{};
  for (size_t var = 0; var < box_.size(); ++var)
    cell[var] =
        innermost[var] == kNone ? kWhole : std::max<int64_t>(loops_[innermost[var]].extents[0], 1);
  return cell;
}

double TripCounts::unmasked_share(const Compute& compute, int scope) const {
  constexpr int kWorkLimit = 24;
  for (int outer = scope; outer != kNone; outer = stage_.program.scopes[outer].parent) {
    if (const auto known = unmasked_.find(outer); known != unmasked_.end()) return known->second;
  }
  return 1 - unmasked_fraction(stage_.program.graph, compute.unmasked->when, box_, cell_in(scope),
                               kWorkLimit, 0.5);
}

double TripCounts::runs_before_skip(int position) const {
  const std::vector<Instruction>& code = stage_.program.code;
  for (const auto& [test, passes] : skips_) {
    if (position < test && code[position].scope == code[test].scope) return 1 / passes;
  }
  return 1;
}

double block_elements(const Buffer& buffer, const Extents& extents) {
  double elements = 1;
  for (const BufferAxis& axis : buffer.axes)
    elements *= static_cast<double>(axis.form.extent(extents));
  return elements;
}

}  // namespace kintile
