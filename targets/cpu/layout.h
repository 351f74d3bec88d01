// How each buffer lies in memory, before block sizes are known.
#pragma once

#include "compiler/distribute/placement.h"
#include "targets/cpu/lanes.h"

namespace kintile {

struct BufferLayout {
  /// The Load or Store whose tensor serves as the buffer, so that nothing is copied; or kNone.
  int in_place = kNone;
  /// On the host a load may widen as it packs.
  DType type = DType::F32;
  int lane_axis = kNone;  ///< The contiguous one.
  /// If not zero, the lane axis is cut into panels this wide, each of which is contiguous.
  int64_t panel_width = 0;
  /// The buffer whose memory it takes over, element by element, or kNone.
  int replaces = kNone;
  /// A contraction reads its long rows in place, and fetches along them instead of the next block.
  bool streams_along_rows = false;
};

/// A contraction that uses each element of an operand no more often than this waits for memory.
inline constexpr double kLittleReuse = 32;

/// A pass over rows with fewer operations than this is no longer than their way from memory.
inline constexpr double kOpsThatHideMemory = 8;

inline constexpr int64_t kLongRowBytes = 2048;

/// True if the processor's own prefetcher is the quicker way to read a block in place: it follows a
/// few long rows at a time.
constexpr bool is_streamed_unaided(double row_bytes, double rows_at_once) {
  return row_bytes >= kLongRowBytes && rows_at_once <= 8;
}

struct Layout {
  std::vector<BufferLayout> buffers;
  std::vector<RegisterTiling> tilings;  ///< By instruction.
  /// By instruction: the Load whose next block a contraction on the host asks for, or kNone.
  std::vector<int> prefetches;
  /// If not zero, hidden ends are cut off a block in steps of this size. On a mesh they are not,
  /// since tiles share a transfer only if their regions are equal.
  int64_t trim_grain = 0;
};

/// `is_resident` tells which windows lie in the tile's own shard.
Layout choose_layout(const Program& program, const Pipeline& pipeline, const Nest& nest,
                     const MachineSpec& machine, const Cpu& cpu,
                     const std::function<bool(const Window&)>& is_resident);

/// The step in the tensor, in elements, along each axis of the window's buffer.
Shape window_strides(const Program& program, const Window& window, const Shape& strides);

/// The offset in the tensor at which every axis of the window's buffer is zero.
int64_t window_origin(const Program& program, const Window& window, const Shape& strides);

}  // namespace kintile
