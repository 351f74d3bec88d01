// How each buffer lies in memory, before block sizes are known. The Target chooses it.
#pragma once

#include "compiler/analysis/price.h"
#include "compiler/distribute/placement.h"
#include "compiler/ir/windows.h"

namespace kintile {

inline int elements_in_word(DType type) {
  return static_cast<int>(sizeof(int32_t) / element_bytes(type));
}

/// The three axes of a block kernel. Other variables are looped over outside it.
struct RegisterTiling {
  int m = kNone;
  int n = kNone;
  int k = kNone;       ///< Reduced, or scanned.
  bool along = false;  ///< The lanes run along `k` rather than `n`.
  int rows = 1;        ///< The register block, along `m`.
  int vectors = 1;     ///< And along the lanes, in vectors; with `along`, in elements of `n`.
  int unrolled =
      kNone;  ///< A second reduced variable, short and whole, that a contraction unrolls.
  /// How many steps of `k` one instruction adds into each lane. Above 1, that is a dot product.
  int group = 1;
  /// The dot products are those of a unit with tile registers, which has a block size of its own.
  bool in_tiles = false;
  /// For `m`, `n` and `k`: the variables that the same axis runs through; see Layout::joins.
  std::array<VarSet, 3> joined{};

  int lane_var() const { return along ? k : n; }
  /// With its own variable, which may be kNone.
  VarSet axis_of(int var) const {
    return var == kNone ? 0 : bit(var) | joined[var == m ? 0 : var == n ? 1 : 2];
  }
};

struct BufferLayout {
  /// The Load or Store whose tensor serves as the buffer, so that nothing is copied; or kNone.
  int in_place = kNone;
  /// A load may widen as it packs.
  DType type = DType::F32;
  int lane_axis = kNone;  ///< The contiguous one.
  /// If not zero, the lane axis is cut into panels this wide, each of which is contiguous.
  int64_t panel_width = 0;
  /// If set, neighbours along this axis share a 32-bit word, as dot products read them. The words
  /// are then what is contiguous along the lane axis.
  int interleaved_axis = kNone;
  /// The buffer whose memory it takes over, element by element, or kNone.
  int replaces = kNone;
  /// A contraction reads its long rows in place, and prefetches along them, not the next block.
  bool streams_along_rows = false;

  /// The elements from one lane to the next.
  int64_t lane_stride() const { return interleaved_axis == kNone ? 1 : elements_in_word(type); }
};

/// Variables that count as the digits of one, as the rows and columns of an image do. A kernel
/// takes them as one axis if they lie so in all of its operands.
struct Joins {
  /// Pairs of a whole variable and the one that lies just outside it.
  std::vector<std::pair<int, int>> links;

  int outer_of(int var) const {
    const auto link = std::ranges::find(links, var, &std::pair<int, int>::first);
    return link == links.end() ? kNone : link->second;
  }
};

struct Layout {
  Joins joins{};
  std::vector<BufferLayout> buffers;
  std::vector<RegisterTiling> tilings;  ///< By instruction.
  /// By instruction: the Load whose next block a contraction prefetches, or kNone.
  std::vector<int> prefetches;
  /// If not zero, fully masked ends are cut off a block in steps of this size. Tiles that multicast
  /// cannot do so, since they share a transfer only if their regions are equal.
  int64_t trim_grain = 0;
  /// What the Target has worked out for this Program, and needs again for other block sizes.
  std::shared_ptr<void> memo{};
};

struct LayoutInput {
  const Pipeline& pipeline;
  const Nest& nest;
  const Program& program;
  const Prices& prices;
  /// True if every tile finds all that it needs of the window in its own shard.
  std::function<bool(const Window&)> is_resident;
};

}  // namespace kintile
