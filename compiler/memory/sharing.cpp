#include "compiler/memory/sharing.h"

#include "compiler/analysis/price.h"

namespace kintile {
namespace {

/// The parts of a split that have work, if they all need the same block of the buffer; else one.
int64_t parts_sharing(const MappedStage& stage, const Split& split, int buffer) {
  if (stage.traits.shared_memory || split.axis == Groups) return 1;
  double room = 1;
  for (const int var : split.vars) {
    const int64_t size = stage.program.graph.vars[var].size;
    if (size > 1 && has(stage.program.buffers[buffer].vars, var)) return 1;
    room *= static_cast<double>(size);
  }
  return static_cast<int64_t>(std::clamp<double>(room, 1, split.parts));
}

}  // namespace

int64_t sharing_count(const MappedStage& stage, int buffer) {
  int64_t count = 1;
  for (const Split& split : stage.mapping.splits) count *= parts_sharing(stage, split, buffer);
  return count;
}

std::vector<Axis> sharing_axes(const MappedStage& stage, int buffer) {
  std::vector<Axis> axes;
  for (const Split& split : stage.mapping.splits) {
    if (parts_sharing(stage, split, buffer) > 1 && std::ranges::count(axes, split.axis) == 0)
      axes.push_back(split.axis);
  }
  return axes;
}

bool may_shift(const MappedStage& stage, int buffer, int num_stages) {
  const Buffer& block = stage.program.buffers[buffer];
  if (stage.traits.shared_memory || block.scope == 0 || num_stages < 2) return false;
  const Loop& loop = stage.nest.loops[stage.program.scopes[block.scope].loop];
  return has(block.vars, loop.var) && stage.mapping.shard_count(loop) > 1;
}

}  // namespace kintile
