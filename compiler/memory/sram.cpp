#include "compiler/memory/sram.h"

#include <cmath>

namespace kintile {
namespace {

double blocks_of(double elements, int64_t size) {
  return std::ceil(elements / static_cast<double>(size));
}
IndexExpr blocks_of(const IndexExpr& elements, int64_t size) { return ceil_div(elements, size); }

/// An odd number of cache lines, so that a column spreads over all the cache's sets.
template <typename Int>
Int skewed(const Int& elements, DType type) {
  const int64_t line = 64 / element_bytes(type);
  const Int odd = (2 * blocks_of(blocks_of(elements, line) - 1, 2) + 1) * static_cast<Int>(line);
  if constexpr (std::is_same_v<Int, double>) {
    return elements <= static_cast<double>(line) ? elements : odd;
  } else {
    return choose(is_at_most(elements, line), elements, odd);
  }
}

template <typename Int, typename AnyExtents, typename Name>
BufferShape<Int> lay_out(const MappedStage& stage, int buffer, const AnyExtents& extents,
                         const Name& name) {
  const Buffer& block = stage.program.buffers[buffer];
  const BufferLayout& layout = stage.layout.buffers[buffer];
  const auto extent_of = [&](int axis) {
    const Affine& form = block.axes[axis].form;
    const bool is_formula = std::is_same_v<Int, IndexExpr> && block.axes[axis].tensor_axis == kNone;
    // Formulas stay short without the guard for empty blocks, which need no room anyway.
    return static_cast<Int>(is_formula ? extents[form.terms[0].var] : form.extent(extents));
  };
  const bool is_interleaved = layout.interleaved_axis != kNone;
  const int64_t group = layout.lane_stride();
  BufferShape<Int> shape;
  const auto add_axis = [&](int axis, const Int& extent) {
    shape.strides[axis] = name(shape.elements, axis);
    shape.elements = shape.strides[axis] * extent;
  };
  VarSet placed = is_interleaved ? bit(layout.interleaved_axis) : 0;
  const auto next_of = [&](int axis) {
    placed |= bit(axis);
    const int outer = joined_axis(block, stage.layout.joins, axis);
    return outer == kNone || has(placed, outer) ? kNone : outer;
  };
  if (layout.lane_axis != kNone) {
    Int row = extent_of(layout.lane_axis);
    shape.strides[layout.lane_axis] = static_cast<Int>(group);
    for (int axis = next_of(layout.lane_axis); axis != kNone; axis = next_of(axis)) {
      shape.strides[axis] = row * static_cast<Int>(group);
      row = row * extent_of(axis);
    }
    shape.elements = layout.panel_width != 0 ? static_cast<Int>(layout.panel_width)
                     : stage.traits.has_caches
                         ? skewed(row, is_interleaved ? DType::Int32 : layout.type)
                         : row;
  }
  // The stride of this axis holds from the start of one word to that of another.
  if (is_interleaved) {
    add_axis(layout.interleaved_axis,
             blocks_of(extent_of(layout.interleaved_axis), group) * static_cast<Int>(group));
  }
  VarSet followers = 0;
  for (int axis = 0; axis < std::ssize(block.axes); ++axis) {
    const int outer = has(placed, axis) ? kNone : joined_axis(block, stage.layout.joins, axis);
    if (outer != kNone) followers |= bit(outer);
  }
  for (int first = static_cast<int>(block.axes.size()); first-- > 0;) {
    for (int axis = has(placed | followers, first) ? kNone : first; axis != kNone;
         axis = next_of(axis))
      add_axis(axis, extent_of(axis));
  }
  if (layout.panel_width != 0) {
    shape.panel_stride = name(skewed(shape.elements, layout.type), kNone);
    shape.elements =
        shape.panel_stride * blocks_of(extent_of(layout.lane_axis), layout.panel_width);
  }
  // Tile registers load whole rows, which may end this many lanes past the block.
  constexpr int64_t kSpareLanes = 32;
  if (is_interleaved) shape.elements = shape.elements + static_cast<Int>(kSpareLanes * group);
  return shape;
}

}  // namespace

int joined_axis(const Buffer& buffer, const Joins& joins, int axis) {
  if (joins.links.empty() || buffer.axes[axis].tensor_axis != kNone) return kNone;
  const int outer = joins.outer_of(buffer.axes[axis].form.terms[0].var);
  return outer == kNone ? kNone : plain_axis(buffer, outer);
}

Blocking::Blocking(const MappedStage& stage) : stage_(stage) {
  Extents extents{};
  std::ranges::copy(stage.mapping.spans, extents.begin());
  for (const Loop& loop : stage.nest.loops) {
    const Steps<int64_t> steps = stage.mapping.steps_of(loop);
    trips_.push_back(steps.count(extents[loop.var]));
    blocks_.push_back(extents[loop.var] = steps.largest_block(extents[loop.var]));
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
  std::vector<double> all_slots(program.buffers.size());
  sram_bytes_ = static_cast<double>(stage_.placements.bytes());
  for (int at = 0; at < std::ssize(program.buffers); ++at) {
    if (stage_.layout.buffers[at].replaces != kNone) continue;
    const BufferMemory memory = memory_of(stage_, *this, at);
    sram_bytes_ += all_slots[at] = memory.bytes();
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
  if (sram_bytes_ <= capacity) return;
  const std::vector<int> fewest = num_stages_;
  std::tie(num_stages_, sram_bytes_) = wanted;
  if (!stage_.traits.overlays_buffers) return;
  const auto shards = static_cast<double>(stage_.placements.bytes());
  overlay_.emplace(program, stage_.layout, all_slots);
  if (shards + overlay_->bytes() > capacity) {
    for (size_t at = 0; at < fewest.size(); ++at)
      all_slots[at] = all_slots[at] / num_stages_[at] * fewest[at];
    Overlay tight(program, stage_.layout, all_slots);
    if (shards + tight.bytes() <= capacity) {
      overlay_ = std::move(tight);
      num_stages_ = fewest;
    }
  }
  sram_bytes_ = shards + overlay_->bytes();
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

BufferShape<IndexExpr> shape_of(const MappedStage& stage, int buffer,
                                const std::vector<IndexExpr>& extents,
                                const std::function<IndexExpr(const IndexExpr&, int)>& name) {
  return lay_out<IndexExpr>(stage, buffer, extents, name);
}

BufferMemory memory_of(const MappedStage& stage, const Blocking& blocking, int buffer) {
  const Buffer& block = stage.program.buffers[buffer];
  const BufferLayout& layout = stage.layout.buffers[buffer];
  BufferMemory memory;
  if (layout.in_place != kNone) return memory;
  const auto [strides, panel_stride, elements] = lay_out<double>(
      stage, buffer, blocking.extents_in(block.scope), [](double value, int) { return value; });
  const auto whole = [](double stride) { return static_cast<int64_t>(std::min(stride, 0x1p60)); };
  for (size_t axis = 0; axis < block.axes.size(); ++axis)
    memory.strides[axis] = whole(strides[axis]);
  memory.panel_stride = whole(panel_stride);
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
