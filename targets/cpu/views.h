// Copies between slots, tensors and messages, for the executors that follow a Trace.
#pragma once

#include "compiler/trace/trace.h"

namespace kintile::cpu {

/// Memory that is addressed by a buffer's axes.
struct View {
  int64_t origin;  ///< The address at which they would all be zero.
  Shape strides;   ///< In elements.
  /// The axis that is cut into panels, or kNone. The first panel starts at `first_lane`.
  int panel_axis = kNone;
  int64_t first_lane = 0;
  int64_t panel_width = 0;
  int64_t panel_stride = 0;
};

/// Memory at `data` that starts with the first element of `box`.
View view_from(int64_t data, const Shape& strides, BoxView box, int64_t element_bytes);

/// The slot of a use, while the variables have the ranges of `box`.
View view_of_slot(const StagePlan& stage, const Use& use, BoxView box, int64_t arena);

/// What the instruction at `position` reads or writes of a tensor, given by the tensor's own axes.
View view_of_window(const StagePlan& stage, int position, const View& tensor);

void copy_region(const View& to, const View& from, BoxView region, int64_t element_bytes);

}  // namespace kintile::cpu
