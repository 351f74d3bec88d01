// Where the block of a load or a store lies in its tensor.
#pragma once

#include "compiler/ir/program.h"

namespace kintile {

/// The block that a buffer covers while its variables have these ranges.
void region_of(const Buffer& buffer, BoxView box, Box& region);

/// Trims a load's region to its tensor. False if nothing is left.
bool clip_region(const Buffer& buffer, const Shape& shape, Box& region);

/// The step in the tensor, in elements, for one step of a variable.
int64_t stride_along(const Window& window, const Shape& strides, int var);

/// The step in the tensor, in elements, along each axis of the window's buffer.
Shape window_strides(const Program& program, const Window& window, const Shape& strides);

/// The offset in the tensor at which every axis of the window's buffer is zero.
int64_t window_origin(const Program& program, const Window& window, const Shape& strides);

}  // namespace kintile
