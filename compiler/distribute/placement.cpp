#include "compiler/distribute/placement.h"

#include "dsl/arrays.h"

namespace kintile {
namespace {

bool touches(const Stage& stage, int tensor, const Directive& directive) {
  bool found = std::ranges::count(stage.outputs, tensor, &StageOutput::tensor) > 0;
  for (const NodeId id : stage.graph.reachable(stage.roots())) {
    const Node& node = stage.graph[id];
    if (node.kind == Kind::Gather && node.ref == tensor) {
      reject(directive,
             "the tensor is read element by element, which needs it in DRAM; do not place it");
    }
    found |= node.kind == Kind::Read && node.ref == tensor;
  }
  return found;
}

std::vector<TileShard> cut_shards(const StoredTensor& tensor, PlaceCall call, const Grid& grid) {
  std::ranges::stable_partition(call.axes,
                                [](const auto& entry) { return entry.second == Groups; });
  std::vector<Axis> axes;
  for (const auto& [dim, axis] : call.axes) axes.push_back(axis);
  std::vector<TileShard> shards;
  for (const GridCoords& coords : grid.tiles) {
    if (!grid.takes_part(coords, axes)) continue;
    Box box;
    for (const int64_t size : tensor.shape) box.push_back({0, size});
    for (const auto& [dim, axis] : call.axes) {
      Range& range = box[std::ranges::find(tensor.dims, dim) - tensor.dims.begin()];
      range = even_part(range, coords.position(axis), grid.count(axis));
    }
    if (volume(box) > 0) shards.push_back({coords.tile, box});
  }
  std::ranges::sort(shards, {}, &TileShard::box);
  return shards;
}

}  // namespace

const TileShard& Placement::shard_at(BoxView box) const {
  std::span candidates(shards);
  for (size_t axis = 0; axis < box.size(); ++axis) {
    const auto first = std::ranges::partition_point(
        candidates, [&](const TileShard& s) { return s.box[axis].end <= box[axis].begin; });
    const auto last = std::ranges::partition_point(
        candidates, [&](const TileShard& s) { return s.box[axis].begin <= box[axis].begin; });
    candidates = {first, last};
  }
  return candidates.front();
}

const TileShard* Placement::shard_of(Coord tile) const {
  const auto found = std::ranges::find(shards, tile, &TileShard::tile);
  return found == shards.end() ? nullptr : &*found;
}

const Placement* Placements::find(int tensor) const {
  const auto found = std::ranges::find(list, tensor, &Placement::tensor);
  return found == list.end() ? nullptr : &*found;
}

Placements place_tensors(const Pipeline& pipeline, const Directives& calls,
                         std::span<const Nest> nests, const Target& target) {
  const TargetTraits& traits = target.traits();
  Placements placements;
  for (const Directive& directive : calls) {
    const PlaceCall& call = *directive.as<PlaceCall>();
    const int tensor = pipeline.find_tensor(call.tensor);
    if (tensor == kNone)
      reject(directive, "'{0}' is fused, so it is stored nowhere; add stage({0})", call.tensor);
    if (traits.shared_memory) continue;
    size_t first = 0;
    for (size_t stage = pipeline.stages.size(); stage-- > 0;) {
      if (touches(pipeline.stages[stage], tensor, directive)) first = stage;
    }
    const StoredTensor& stored = pipeline.tensors[tensor];
    std::vector<TileShard> shards = stored.shards.empty()
                                        ? cut_shards(stored, call, make_grid(target, nests[first]))
                                        : stored.shards;
    if (traits.process_per_tile) {
      placements.list.push_back({tensor, directive, std::move(shards), stored.strides, 0, 0});
      continue;
    }
    Shape largest(stored.shape.size());
    for (const TileShard& shard : shards) {
      for (size_t axis = 0; axis < largest.size(); ++axis)
        largest[axis] = std::max(largest[axis], shard.box[axis].size());
    }
    const int64_t bytes =
        round_up(element_count(largest) * element_bytes(stored.type), traits.alignment_bytes);
    placements.list.push_back({tensor, directive, std::move(shards), row_major_strides(largest),
                               bytes, placements.bytes()});
  }
  return placements;
}

bool is_resident(const Window& window, const Mapping& mapping, const Placements& placements) {
  const Placement* placement = placements.find(window.tensor);
  if (!placement || placement->bytes == 0) return false;
  Box needed(window.index.size());
  for (const TileWork& work : mapping.tiles) {
    for (const WorkItem& item : work.items) {
      std::ranges::transform(window.index, needed.begin(),
                             [&](const Affine& form) { return form.over(item.box); });
      for (size_t axis = 0; axis < needed.size(); ++axis) {
        if (needed[axis].begin < 0 || needed[axis].end > placement->shards.back().box[axis].end)
          return false;
      }
      const TileShard& shard = placement->shard_at(needed);
      const auto covers = [](Range held, Range part) { return held.end >= part.end; };
      if (shard.tile != work.coords.tile || !std::ranges::equal(shard.box, needed, covers))
        return false;
    }
  }
  return true;
}

}  // namespace kintile
