#include "compiler/memory/sram.h"

#include <cmath>

namespace kintile {
namespace {

/// An odd number of cache lines, so that a column spreads over all the cache's sets.
int64_t skewed(int64_t elements, DType type) {
  const int64_t line = 64 / element_bytes(type);
  return elements <= line ? elements : (ceil_div(elements, line) | 1) * line;
}

}  // namespace

Blocking::Blocking(const MappedStage& stage) : stage_(stage) {
  Extents extents{};
  std::ranges::copy(stage.mapping.spans, extents.begin());
  for (const Loop& loop : stage.nest.loops) {
    const int64_t shards = stage.mapping.shard_count(loop);
    const int64_t shard = ceil_div(extents[loop.var], shards);
    trips_.push_back(shards * ceil_div(shard, loop.size * stage.mapping.cyclic_parts(loop)));
    blocks_.push_back(extents[loop.var] = std::min(shard, loop.size));
  }
  num_stages_.reserve(stage.program.buffers.size());
  for (const Buffer& buffer : stage.program.buffers)
    num_stages_.push_back(
        static_cast<int>(std::clamp<double>(entries(buffer.scope), 1, buffer.num_stages)));
  fit_buffering();
  for (size_t at = 0; at < num_stages_.size(); ++at) {
    if (stage.layout.buffers[at].replaces != kNone)
      num_stages_[at] = num_stages_[stage.layout.buffers[at].replaces];
  }
}

void Blocking::fit_buffering() {
  const Program& program = stage_.program;
  std::vector<std::tuple<int, double, int>> spare;
  sram_bytes_ = static_cast<double>(stage_.placements.bytes());
  for (int at = 0; at < std::ssize(program.buffers); ++at) {
    if (stage_.layout.buffers[at].replaces != kNone) continue;
    const BufferMemory memory = memory_of(stage_, *this, at);
    sram_bytes_ += memory.bytes();
    if (program.buffers[at].may_give_way && memory.num_stages > 1)
      spare.emplace_back(program.scopes[program.buffers[at].scope].depth, memory.slot_bytes, at);
  }
  const auto capacity = static_cast<double>(stage_.machine.sram_bytes);
  if (sram_bytes_ <= capacity) return;
  std::ranges::sort(spare);
  const std::pair wanted(num_stages_, sram_bytes_);
  for (const auto& [depth, bytes, buffer] : spare) {
    // Small buffers free too little to be worth a wait.
    if (sram_bytes_ <= capacity || bytes < capacity / 256) continue;
    sram_bytes_ -= bytes * (std::exchange(num_stages_[buffer], 1) - 1);
  }
  if (sram_bytes_ > capacity) std::tie(num_stages_, sram_bytes_) = wanted;
}

Extents Blocking::extents_in(int scope) const {
  const std::vector<int>& innermost = stage_.program.scopes[scope].innermost;
  Extents extents;  // Not cleared: the search makes millions of these.
  for (size_t var = 0; var < innermost.size(); ++var) {
    extents[var] = innermost[var] == kNone ? stage_.mapping.spans[var] : blocks_[innermost[var]];
  }
  return extents;
}

double Blocking::entries(int scope) const {
  auto count = static_cast<double>(stage_.mapping.most_items);
  for (; scope != 0; scope = stage_.program.scopes[scope].parent)
    count *= static_cast<double>(trips_[stage_.program.scopes[scope].loop]);
  return count;
}

BufferMemory memory_of(const MappedStage& stage, const Blocking& blocking, int buffer) {
  constexpr double kLargestStride = 0x1p60;
  const Buffer& block = stage.program.buffers[buffer];
  const BufferLayout& layout = stage.layout.buffers[buffer];
  BufferMemory memory;
  if (layout.in_place != kNone) return memory;
  const Extents extents = blocking.extents_in(block.scope);
  const auto extent_of = [&](int axis) { return block.axes[axis].form.extent(extents); };

  double elements = 1;
  if (layout.lane_axis != kNone) {
    const int64_t row = extent_of(layout.lane_axis);
    memory.strides[layout.lane_axis] = 1;
    elements = static_cast<double>(layout.panel_width != 0   ? layout.panel_width
                                   : stage.traits.has_caches ? skewed(row, layout.type)
                                                             : row);
  }
  for (int axis = static_cast<int>(block.axes.size()); axis-- > 0;) {
    if (axis == layout.lane_axis) continue;
    memory.strides[axis] = static_cast<int64_t>(std::min(elements, kLargestStride));
    elements *= static_cast<double>(extent_of(axis));
  }
  if (layout.panel_width != 0) {
    memory.panel_stride =
        skewed(static_cast<int64_t>(std::min(elements, kLargestStride)), layout.type);
    elements = static_cast<double>(memory.panel_stride) *
               static_cast<double>(ceil_div(extent_of(layout.lane_axis), layout.panel_width));
  }
  const auto alignment = static_cast<double>(stage.traits.alignment_bytes);
  memory.slot_bytes =
      std::ceil(elements * static_cast<double>(element_bytes(layout.type)) / alignment) * alignment;
  memory.num_stages = blocking.num_stages(buffer);
  return memory;
}

int64_t origin_of(const BufferMemory& memory, DType type, int slot, BoxView region) {
  int64_t elements = 0;
  for (size_t axis = 0; axis < region.size(); ++axis)
    elements += region[axis].begin * memory.strides[axis];
  return memory.slot_offset(slot) - elements * element_bytes(type);
}

}  // namespace kintile
