#include "compiler/distribute/mapping.h"

#include <numeric>

#include "compiler/distribute/fixed_blocks.h"
#include "compiler/distribute/partition.h"
#include "machine/topology.h"

namespace kintile {
namespace {

constexpr double kMostCyclicBlocks = 1 << 20;
/// A work item's id has this many bits for each split.
constexpr int kIdBits = 20;

/// Kept variables take as many parts as they can fill; reduced ones factor the rest.
void add_splits(const Stage& stage, const Spread& spread, int count, std::vector<Split>& splits) {
  std::vector<Split> made{{}};
  for (const int var : spread.vars) {
    Split& split = has(stage.reduced, var) ? made.emplace_back() : made.front();
    split.vars.push_back(var);
    split.set |= bit(var);
  }
  if (made.front().vars.empty()) made.erase(made.begin());
  const Box whole = stage.graph.whole_box();
  for (Split& split : made) {
    split.axis = spread.axis;
    split.directive = spread.directive;
    split.cyclic = spread.cyclic;
    split.parts = count;
    const double room = std::max(volume(whole, split.set), 1.0);
    while (&split != &made.back() && (split.parts > room || count % split.parts != 0))
      --split.parts;
    split.stride = count /= split.parts;
    splits.push_back(split);
  }
}

std::optional<Refusal> check_cyclic(const Stage& stage, const Nest& nest, const Split& split) {
  if (!split.cyclic || (split.set & stage.reduced) != 0) return {};
  const std::vector<int64_t> blocks = cyclic_blocks(nest, split);
  double count = 1;
  for (size_t at = 0; at < blocks.size(); ++at)
    count *= static_cast<double>(ceil_div(stage.graph.vars[split.vars[at]].size, blocks[at]));
  if (count <= kMostCyclicBlocks) return {};
  return too_large(
      "{}: it deals {:.0f} blocks, and the limit is {:.0f}; tile its dims in larger blocks",
      describe(nest.directives[split.directive]), count, kMostCyclicBlocks);
}

class Partitioner {
 public:
  Partitioner(const Stage& stage, const Nest& nest, const TargetTraits& traits, const Dag& graph,
              NodeId fully_masked, const std::vector<int64_t>& fixed_blocks)
      : stage_(stage),
        nest_(nest),
        traits_(traits),
        fixed_(fixed_blocks),
        profile_(graph, fully_masked, balanced_vars()) {}

  std::vector<WorkItem> cut(const std::vector<WorkItem>& items, const Split& split,
                            int part) const {
    std::vector<WorkItem> result;
    const bool is_reduced = (split.set & stage_.reduced) != 0;
    for (const WorkItem& item : items) {
      int64_t id = is_reduced ? item.id : item.id << kIdBits;
      for (Box& box :
           is_reduced ? cut_reduced(item.box, split, part) : cut_kept(item.box, split, part)) {
        result.push_back({id++, std::move(box)});
      }
    }
    return result;
  }

 private:
  /// The variables that are cut into runs of equal work.
  VarSet balanced_vars() const {
    VarSet vars = 0;
    for (const Spread& spread : nest_.spreads) {
      for (const int var : spread.vars) vars |= spread.cyclic ? 0 : bit(var);
    }
    return fixed_.empty() ? vars & ~stage_.reduced : 0;
  }

  /// Cuts fall on whole vectors or engine blocks, where that costs little balance.
  int64_t grain(const Box& box, const Split& split) const {
    constexpr double kLeastGrainsEach = 4;
    if (!fixed_.empty()) return fixed_[split.vars[0]];
    // A single dim is cut exactly as a placed tensor is.
    if (!traits_.shared_memory && split.vars.size() == 1) return 1;
    const int64_t wanted = traits_.partition_grain;
    const bool enough =
        volume(box, split.set) >= kLeastGrainsEach * static_cast<double>(wanted * split.parts);
    return enough ? wanted : 1;
  }

  std::vector<Box> cut_reduced(Box box, const Split& split, int part) const {
    Range& range = box[split.vars[0]];
    const Loop* loop = nest_.first_loop(split.vars[0]);
    if (loop && loop->block_cyclic) {
      range.begin += part * (fixed_.empty() ? loop->size : fixed_[loop->var]);
    } else {
      range = even_part(range, part, split.parts, grain(box, split));
    }
    if (range.empty() && part > 0) return {};
    return {box};
  }

  std::vector<Box> cut_kept(const Box& box, const Split& split, int part) const {
    if (!split.cyclic && fixed_.empty())
      return contiguous_part(box, split.vars, part, split.parts, grain(box, split), profile_);
    std::vector<int64_t> blocks = cyclic_blocks(nest_, split);
    for (size_t at = 0; !fixed_.empty() && at < blocks.size(); ++at)
      blocks[at] = fixed_[split.vars[at]];
    if (split.cyclic) return cyclic_part(box, split.vars, part, split.parts, blocks, split.zigzags);
    return run_of_blocks(box, split.vars, part, split.parts, blocks,
                         deals_single_blocks(stage_.graph, split, stage_.reduced));
  }

  const Stage& stage_;
  const Nest& nest_;
  const TargetTraits& traits_;
  const std::vector<int64_t>& fixed_;
  WorkProfile profile_;
};

}  // namespace

int64_t Mapping::shard_count(const Loop& loop) const {
  int64_t shards = 1;
  for (const Axis axis : loop.rotation) shards = std::lcm(shards, grid.count(axis));
  return shards;
}

int64_t Mapping::first_shard(const Loop& loop, const GridCoords& coords) const {
  int64_t offset = 0;
  for (const Axis axis : loop.rotation) offset += coords.position(axis);
  return offset % shard_count(loop);
}

Steps<int64_t> Mapping::steps_of(const Loop& loop) const {
  return {fixed_blocks.empty() ? loop.size : fixed_blocks[loop.var], shard_count(loop), 0,
          loop.block_cyclic ? std::ranges::find(splits, bit(loop.var), &Split::set)->parts : 1,
          !fixed_blocks.empty()};
}

std::vector<int64_t> cyclic_blocks(const Nest& nest, const Split& split) {
  std::vector<int64_t> blocks;
  for (const int var : split.vars)
    blocks.push_back(nest.first_loop(var) ? nest.first_loop(var)->size : 1);
  return blocks;
}

MappingKey::MappingKey(const Nest& nest, const Dag& graph, bool has_mask, bool may_fix_blocks)
    : group(nest.group_rows, nest.group_cols), is_masked(has_mask), may_be_fixed(may_fix_blocks) {
  for (const Var& var : graph.vars) var_sizes.push_back(var.size);
  VarSet cyclic = 0;
  for (const Spread& spread : nest.spreads) {
    spreads.emplace_back(spread.vars, spread.axis, spread.cyclic);
    for (const int var : spread.vars) cyclic |= spread.cyclic ? bit(var) : 0;
  }
  for (const Loop& loop : nest.loops) {
    if (may_fix_blocks || has(cyclic, loop.var)) sizes.emplace_back(loop.var, loop.size);
    if (!loop.rotation.empty()) rotations.emplace_back(loop.var, loop.rotation);
  }
}

OrRefusal<Mapping> map_stage(const Stage& stage, const Nest& nest, const Target& target,
                             const Dag& graph, NodeId fully_masked) {
  Mapping mapping{make_grid(target, nest), {}, {}, std::vector<int64_t>(graph.vars.size())};
  std::vector<Axis> axes;
  for (const Spread& spread : nest.spreads) {
    if (spread.vars.empty()) continue;
    add_splits(stage, spread, mapping.grid.count(spread.axis), mapping.splits);
    axes.push_back(spread.axis);
  }
  if (stage.outputs.empty()) return mapping;

  for (Split& split : mapping.splits) {
    if (std::optional<Refusal> refusal = check_cyclic(stage, nest, split)) return *refusal;
    // Exported C deals its blocks at run time, in one direction.
    split.zigzags = split.cyclic && !target.traits().shared_memory && fully_masked != kNone &&
                    (split.set & graph[fully_masked].free & ~stage.reduced) != 0;
  }
  if (const std::optional<VarSet> grained =
          nest.may_fix_blocks ? target.grained_vars(stage) : std::nullopt) {
    auto blocks = fix_blocks(graph, nest, mapping, *grained, target.traits().block_grain);
    if (blocks) mapping.fixed_blocks = std::move(*blocks);
  }

  const Partitioner partitioner(stage, nest, target.traits(), graph, fully_masked,
                                mapping.fixed_blocks);
  // Neighbouring tiles agree on their first parts, so the cuts of the last tile are kept.
  std::vector<std::vector<WorkItem>> cuts{{{0, graph.whole_box()}}};
  std::vector<int> parts;
  for (const GridCoords& coords : mapping.grid.tiles) {
    if (!mapping.grid.takes_part(coords, axes)) continue;
    for (size_t level = 0; level < mapping.splits.size(); ++level) {
      const int part = mapping.splits[level].part_of(coords);
      if (level < parts.size() && parts[level] == part) continue;
      parts.resize(level);
      cuts.resize(level + 1);
      parts.push_back(part);
      cuts.push_back(partitioner.cut(cuts.back(), mapping.splits[level], part));
    }
    if (cuts.back().empty()) continue;
    mapping.tiles.push_back({coords, cuts.back()});
    mapping.most_items = std::max(mapping.most_items, static_cast<int64_t>(cuts.back().size()));
    for (const WorkItem& item : cuts.back()) {
      for (size_t var = 0; var < item.box.size(); ++var)
        mapping.spans[var] = std::max(mapping.spans[var], item.box[var].size());
    }
  }
  return mapping;
}

std::vector<std::vector<int>> reduction_groups(const Mapping& mapping, VarSet vars) {
  std::map<std::vector<int>, std::vector<int>> by_other_parts;
  for (size_t tile = 0; tile < mapping.tiles.size(); ++tile) {
    std::vector<int> key;
    for (const Split& split : mapping.splits) {
      if ((split.set & vars) == 0) key.push_back(split.part_of(mapping.tiles[tile].coords));
    }
    by_other_parts[key].push_back(static_cast<int>(tile));
  }
  const auto is_first = [&](int tile) {
    return starts_at_zero(mapping.tiles[tile].items[0].box, vars);
  };
  std::vector<std::vector<int>> groups;
  for (auto& [key, group] : by_other_parts) {
    std::ranges::sort(group, snake_order,
                      [&](int tile) { return mapping.tiles[tile].coords.tile; });
    std::ranges::rotate(group, std::ranges::find_if(group, is_first));
    groups.push_back(std::move(group));
  }
  return groups;
}

}  // namespace kintile
