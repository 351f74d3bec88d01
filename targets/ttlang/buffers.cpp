#include "targets/ttlang/buffers.h"

namespace kintile::ttlang {
namespace {

/// From each value's first step to its Pop, which is in the body that it lives in.
void find_lifetimes(const std::vector<Step>& steps, int& clock, std::vector<Range>& live) {
  for (const Step& step : steps) {
    find_lifetimes(step.body, clock, live);
    if (step.value == kNone) continue;
    Range& own = live[step.value];
    own = {own.empty() ? clock : own.begin, clock + 1};
    ++clock;
  }
}

/// Of the tree that combines the parts of `vars`. Each is a pipe into its root, which needs a
/// block.
int tree_levels(const MappedStage& stage, VarSet vars) {
  uint64_t cores = 1;
  for (const Split& split : stage.mapping.splits) {
    if ((split.set & vars) == 0) continue;
    const int var = split.vars[0];
    cores *= std::min<int64_t>(
        split.parts, ceil_div(stage.program.graph.vars[var].size, stage.mapping.fixed_blocks[var]));
  }
  return static_cast<int>(std::bit_width(cores - 1));
}

}  // namespace

double Buffers::bytes() const {
  double total = reductions * 2 * DataflowBuffer{{1, 1}}.block_bytes();
  for (const DataflowBuffer& buffer : list) total += buffer.blocks * buffer.block_bytes();
  return total;
}

std::pair<int64_t, int64_t> tiles_of(Frame frame, const Mapping& mapping) {
  const auto along = [&](int var) {
    return var == kNone ? 1 : mapping.fixed_blocks[var] / kTileSide;
  };
  return {along(frame.rows), along(frame.cols)};
}

Buffers assign_buffers(const Dataflow& flow, const MappedStage& stage, const Blocking& blocking) {
  std::vector<Range> live(flow.values.size());
  int clock = 0;
  find_lifetimes(flow.steps, clock, live);
  Buffers buffers{{}, {}, flow.reductions};
  for (int at = 0; at < std::ssize(flow.values); ++at) {
    const Value& value = flow.values[at];
    const std::pair<int64_t, int64_t> tiles = tiles_of(value.frame, stage.mapping);
    // The f32 copy of a bf16 block stands for one of its slots.
    const int depth =
        value.depth_of == kNone ? 1 : blocking.num_stages(value.depth_of) - (value.is_bf16 ? 1 : 0);
    const int blocks =
        std::max({depth, value.is_updated ? 2 : 1, tree_levels(stage, value.parts_of)});
    const auto may_share = [&](int other) {
      const Value& with = flow.values[other];
      if (value.is_sent) return with.is_sent;
      return value.role == Value::Role::Local && with.role == value.role &&
             with.is_for_matrix == value.is_for_matrix && live[at].clipped_to(live[other]).empty();
    };
    auto found = std::ranges::find_if(buffers.list, [&](const DataflowBuffer& buffer) {
      return buffer.tiles == tiles && std::ranges::all_of(buffer.values, may_share);
    });
    if (found == buffers.list.end())
      found = buffers.list.insert(found, {tiles, value.is_bf16, blocks, {}});
    found->blocks = std::max(found->blocks, blocks);
    found->values.push_back(at);
    buffers.of_value.push_back(static_cast<int>(found - buffers.list.begin()));
  }
  return buffers;
}

}  // namespace kintile::ttlang
