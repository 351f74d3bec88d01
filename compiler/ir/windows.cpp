#include "compiler/ir/windows.h"

namespace kintile {
namespace {

bool is_box_axis(const Buffer& buffer, size_t tensor_axis) {
  return std::ranges::count(buffer.axes, static_cast<int>(tensor_axis), &BufferAxis::tensor_axis) >
         0;
}

}  // namespace

void region_of(const Buffer& buffer, BoxView box, Box& region) {
  region.resize(buffer.axes.size());
  std::ranges::transform(buffer.axes, region.begin(),
                         [&](const BufferAxis& axis) { return axis.form.over(box); });
}

bool clip_region(const Buffer& buffer, const Shape& shape, Box& region) {
  for (size_t axis = 0; axis < region.size(); ++axis) {
    const int tensor_axis = buffer.axes[axis].tensor_axis;
    if (tensor_axis != kNone) region[axis] = region[axis].clipped_to({0, shape[tensor_axis]});
  }
  return std::ranges::none_of(region, &Range::empty);
}

int64_t stride_along(const Window& window, const Shape& strides, int var) {
  int64_t stride = 0;
  for (size_t axis = 0; axis < strides.size(); ++axis)
    stride += window.index[axis].factor_of(var) * strides[axis];
  return stride;
}

Shape window_strides(const Program& program, const Window& window, const Shape& strides) {
  const Buffer& buffer = program.buffers[window.buffer];
  Shape steps;
  for (const BufferAxis& axis : buffer.axes) {
    int64_t step = axis.tensor_axis == kNone ? 0 : strides[axis.tensor_axis];
    for (size_t at = 0; axis.tensor_axis == kNone && at < strides.size(); ++at) {
      if (!is_box_axis(buffer, at))
        step += window.index[at].factor_of(axis.form.terms[0].var) * strides[at];
    }
    steps.push_back(step);
  }
  return steps;
}

int64_t window_origin(const Program& program, const Window& window, const Shape& strides) {
  int64_t origin = 0;
  for (size_t axis = 0; axis < strides.size(); ++axis) {
    if (!is_box_axis(program.buffers[window.buffer], axis))
      origin += window.index[axis].constant * strides[axis];
  }
  return origin;
}

}  // namespace kintile
