// Where the block of a load or a store lies in its tensor.
#pragma once

#include "compiler/ir/program.h"

namespace kintile {

/// The block that a buffer covers while its variables have these ranges.
template <typename AnyBox, typename Int>
void region_of(const Buffer& buffer, const AnyBox& box, std::vector<RangeOf<Int>>& region) {
  region.resize(buffer.axes.size());
  for (size_t axis = 0; axis < region.size(); ++axis)
    region[axis] = buffer.axes[axis].form.over(box);
}

/// Trims a load's region to its tensor, which may leave it empty.
template <typename Int>
void clip_region(const Buffer& buffer, const std::vector<Int>& shape,
                 std::vector<RangeOf<Int>>& region) {
  for (size_t axis = 0; axis < region.size(); ++axis) {
    const int tensor_axis = buffer.axes[axis].tensor_axis;
    if (tensor_axis != kNone) region[axis] = region[axis].clipped_to({0, shape[tensor_axis]});
  }
}

/// The step in the tensor, in elements, for one step of a variable.
template <typename Int>
Int stride_along(const Window& window, const std::vector<Int>& strides, int var) {
  Int stride = 0;
  for (size_t axis = 0; axis < strides.size(); ++axis) {
    for (const Affine::Term& term : window.index[axis].terms) {
      if (term.var == var) stride += as<Int>(term.factor) * strides[axis];
    }
  }
  return stride;
}

/// kNone unless the variable has an axis to itself.
inline int plain_axis(const Buffer& buffer, int var) {
  const auto has_var = [&](const BufferAxis& axis) { return has(axis.form.vars(), var); };
  const auto found = std::ranges::find_if(buffer.axes, has_var);
  const bool is_plain =
      std::ranges::count_if(buffer.axes, has_var) == 1 && found->tensor_axis == kNone;
  return is_plain ? static_cast<int>(found - buffer.axes.begin()) : kNone;
}

inline bool is_box_axis(const Buffer& buffer, size_t tensor_axis) {
  return std::ranges::count(buffer.axes, static_cast<int>(tensor_axis), &BufferAxis::tensor_axis) >
         0;
}

/// The step in the tensor, in elements, along each axis of the window's buffer.
template <typename Int>
std::vector<Int> window_strides(const Program& program, const Window& window,
                                const std::vector<Int>& strides) {
  const Buffer& buffer = program.buffers[window.buffer];
  std::vector<Int> steps;
  for (const BufferAxis& axis : buffer.axes) {
    Int step = axis.tensor_axis == kNone ? 0 : strides[axis.tensor_axis];
    for (size_t at = 0; axis.tensor_axis == kNone && at < strides.size(); ++at) {
      if (!is_box_axis(buffer, at))
        step += as<Int>(window.index[at].factor_of(axis.form.terms[0].var)) * strides[at];
    }
    steps.push_back(step);
  }
  return steps;
}

/// The offset in the tensor at which every axis of the window's buffer is zero.
template <typename Int>
Int window_origin(const Program& program, const Window& window, const std::vector<Int>& strides) {
  Int origin = 0;
  for (size_t axis = 0; axis < strides.size(); ++axis) {
    if (!is_box_axis(program.buffers[window.buffer], axis))
      origin += as<Int>(window.index[axis].constant) * strides[axis];
  }
  return origin;
}

}  // namespace kintile
