#include "compiler/distribute/fixed_blocks.h"

#include <cmath>

namespace kintile {
namespace {

/// A work item for each would take too long to list.
constexpr double kMostSingleBlocks = 1 << 16;

std::optional<Refusal> check_cut_once(const Dag& graph, const Nest& nest) {
  VarSet looped = 0;
  VarSet spread = 0;
  const auto twice = [&](int directive, int var, std::string_view how) {
    return illegal(nest.directives[directive], "'{}' is {} twice, and blocks have one fixed shape",
                   graph.vars[var].dim, how);
  };
  for (const Loop& loop : nest.loops) {
    if (has(looped, loop.var)) return twice(loop.directive, loop.var, "tiled");
    if (graph.vars[loop.var].size > 1) looped |= bit(loop.var);
  }
  for (const Spread& one : nest.spreads) {
    for (const int var : one.vars) {
      if (has(spread, var)) return twice(one.directive, var, "distributed");
      if (graph.vars[var].size > 1) spread |= bit(var);
    }
  }
  return {};
}

}  // namespace

OrRefusal<std::vector<int64_t>> fix_blocks(const Dag& graph, const Nest& nest,
                                           const Mapping& mapping, VarSet grained, int64_t grain) {
  if (std::optional<Refusal> refusal = check_cut_once(graph, nest)) return *refusal;
  std::vector<int64_t> blocks(graph.vars.size());
  const auto fix = [&](int var, int64_t parts) {
    const Loop* loop = nest.first_loop(var);
    const int64_t part =
        ceil_div(graph.vars[var].size, parts * (loop ? mapping.shard_count(*loop) : 1));
    const int64_t whole = round_up(std::max<int64_t>(part, 1), has(grained, var) ? grain : 1);
    blocks[var] = loop && loop->size < std::min(whole, graph.vars[var].size) ? loop->size : whole;
    return ceil_div(graph.vars[var].size, blocks[var]);
  };
  for (int var = 0; var < std::ssize(blocks); ++var) fix(var, 1);
  for (const Split& split : mapping.splits) {
    double outer = 1;
    for (const int var : split.vars)
      outer *= static_cast<double>(fix(var, static_cast<int64_t>(std::ceil(split.parts / outer))));
    if (outer > kMostSingleBlocks && deals_single_blocks(graph, split, 0)) {
      return illegal(nest.directives[split.directive],
                     "it deals {:.0f} blocks of a fixed shape, and the limit is {:.0f}", outer,
                     kMostSingleBlocks);
    }
  }
  for (int var = 0; var < std::ssize(blocks); ++var) {
    const std::string& dim = graph.vars[var].dim;
    if (has(grained, var) && blocks[var] % grain != 0) {
      return illegal(nest.directives[nest.first_loop(var)->directive],
                     "blocks along '{}' must be multiples of {}, such as {}", dim, grain,
                     round_up(blocks[var], grain));
    }
    if (!has(grained, var) && blocks[var] != 1) {
      return Refusal{fmt::format(
          "a block has {} elements along '{}', but only two of its axes may have several; use "
          "tile({}, 1)",
          blocks[var], dim, dim)};
    }
  }
  return blocks;
}

bool deals_single_blocks(const Dag& graph, const Split& split, VarSet reduced) {
  const auto is_long = [&](int var) { return graph.vars[var].size > 1; };
  return (split.set & reduced) == 0 &&
         (split.cyclic || std::ranges::count_if(split.vars, is_long) > 1);
}

}  // namespace kintile
