#include "targets/mesh/homes.h"

#include "machine/topology.h"

namespace kintile::mesh {

double parts_with_work(const MappedStage& stage, const Split& split) {
  double room = 1;
  for (const int var : split.vars) room *= static_cast<double>(stage.program.graph.vars[var].size);
  return std::clamp<double>(room, 1, split.parts);
}

double mean_hops(const MachineSpec& machine) {
  constexpr int kSamples = 8;
  double hops = 0;
  for (int at = 0; at < kSamples; ++at) {
    const int other = (2 * at + 1) * machine.tile_count() / (2 * kSamples) + at;
    hops += tile_distance(machine, {0, 0}, machine.coord_of(other % machine.tile_count()));
  }
  return hops / kSamples;
}

double remote_share(const MappedStage& stage, const Window& window, double sharing) {
  double readers = 1 / sharing;
  for (const Split& split : stage.mapping.splits) {
    if ((split.set & stage.program.buffers[window.buffer].vars) == 0)
      readers *= parts_with_work(stage, split);
  }
  return stage.pipeline.tensors[window.tensor].is_interleaved ? 1 : 1 - 1 / std::max(readers, 1.0);
}

double pieces_of(const MappedStage& stage, const Blocking& blocking, const Window& window,
                 int scope) {
  const Placement* placement = stage.placements.find(window.tensor);
  if (!placement || placement->shards.empty()) return 1;
  const Extents extents = blocking.extents_in(scope);
  double pieces = 1;
  for (size_t axis = 0; axis < window.index.size(); ++axis) {
    int64_t reach = 1;
    for (const auto& [var, factor] : window.index[axis].terms)
      reach += std::abs(factor.value()) * (extents[var] - 1);
    pieces *= static_cast<double>(ceil_div(reach, placement->shards[0].box[axis].size()));
  }
  return std::clamp(pieces, 1.0, static_cast<double>(placement->shards.size()));
}

double homes_at_once(const MappedStage& stage, const Window& window, const Placement& placement,
                     double pieces) {
  double homes = pieces;
  for (const Split& split : stage.mapping.splits) {
    if ((split.set & stage.program.buffers[window.buffer].vars) != 0)
      homes *= parts_with_work(stage, split);
  }
  return std::clamp(static_cast<double>(placement.shards.size()), 1.0, homes);
}

}  // namespace kintile::mesh
