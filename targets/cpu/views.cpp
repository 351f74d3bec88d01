#include "targets/cpu/views.h"

#include "dsl/arrays.h"
#include "targets/cpu/runner.h"

namespace kintile::cpu {
namespace {

struct Run {
  int64_t count = 1;
  int64_t to_step = 0;
  int64_t from_step = 0;
};

template <typename Word>
void copy_plane(char* to, const char* from, Run rows, Run line) {
  for (int64_t row = 0; row < rows.count; ++row) {
    Word* target = reinterpret_cast<Word*>(to) + row * rows.to_step;
    const Word* source = reinterpret_cast<const Word*>(from) + row * rows.from_step;
    if (line.to_step == 1 && line.from_step == 1) {
      std::copy_n(source, line.count, target);
      continue;
    }
    for (int64_t at = 0; at < line.count; ++at)
      target[at * line.to_step] = source[at * line.from_step];
  }
}

int64_t address_in(const View& view, BoxView region, int64_t bytes) {
  int64_t elements = 0;
  for (size_t axis = 0; axis < region.size(); ++axis)
    elements += region[axis].begin * view.strides[axis];
  if (view.panel_axis != kNone)
    elements += (region[view.panel_axis].begin - view.first_lane) / view.panel_width *
                (view.panel_stride - view.panel_width);
  return view.origin + elements * bytes;
}

/// The region must lie within one panel of each view.
void copy_strided(const View& to, const View& from, BoxView region, int64_t bytes) {
  Shape counts = shape_of(region);
  const auto take_closest_axis = [&](const Shape& strides) {
    const size_t none = counts.size();
    size_t best = none;
    for (size_t axis = 0; axis < counts.size(); ++axis) {
      if (counts[axis] > 1 && (best == none || std::abs(strides[axis]) < std::abs(strides[best])))
        best = axis;
    }
    return best == none ? Run{}
                        : Run{std::exchange(counts[best], 1), to.strides[best], from.strides[best]};
  };
  const Run line = take_closest_axis(to.strides);
  const Run rows = take_closest_axis(from.strides);
  const auto copy = bytes == 1   ? copy_plane<uint8_t>
                    : bytes == 2 ? copy_plane<uint16_t>
                    : bytes == 4 ? copy_plane<uint32_t>
                                 : copy_plane<uint64_t>;
  const int64_t target = address_in(to, region, bytes);
  const int64_t source = address_in(from, region, bytes);
  Shape index(counts.size());
  do {
    copy(pointer_to(target + offset_of(index, to.strides) * bytes),
         pointer_to(source + offset_of(index, from.strides) * bytes), rows, line);
  } while (advance(index, counts));
}

}  // namespace

View view_from(int64_t data, const Shape& strides, BoxView box, int64_t element_bytes) {
  return {data - address_in({0, strides}, box, element_bytes), strides};
}

View view_of_slot(const StagePlan& stage, const Use& use, BoxView box, int64_t arena) {
  const Buffer& buffer = stage.program.buffers[use.buffer];
  const BufferMemory& memory = stage.memory[use.buffer];
  const BufferLayout& layout = stage.layout.buffers[use.buffer];
  View view{arena + use.origin,
            Shape(memory.strides.begin(), memory.strides.begin() + std::ssize(buffer.axes))};
  if (layout.panel_width == 0) return view;
  return {view.origin,        view.strides,
          layout.lane_axis,   buffer.axes[layout.lane_axis].form.over(box).begin,
          layout.panel_width, memory.panel_stride};
}

View view_of_window(const StagePlan& stage, int position, const View& tensor) {
  const Program& program = stage.program;
  const Window& window = *window_of(program.code[position]);
  const int64_t bytes = element_bytes(program.buffers[window.buffer].type);
  return {tensor.origin + window_origin(program, window, tensor.strides) * bytes,
          window_strides(program, window, tensor.strides)};
}

void copy_region(const View& to, const View& from, BoxView region, int64_t element_bytes) {
  // Two views with panels are slots of one buffer, and have the same ones.
  const View& cut = to.panel_axis == kNone ? from : to;
  if (cut.panel_axis == kNone) return copy_strided(to, from, region, element_bytes);
  Box part(region.begin(), region.end());
  Range& lanes = part[cut.panel_axis];
  for (const int64_t end = lanes.end; lanes.begin < end; lanes.begin = lanes.end) {
    lanes.end =
        std::min(end, cut.first_lane + round_up(lanes.begin + 1 - cut.first_lane, cut.panel_width));
    copy_strided(to, from, part, element_bytes);
  }
}

}  // namespace kintile::cpu
