// The arithmetic of a loop over blocks. It is written once: executors, the cost model and the
// verifier run it on int64_t, and printers on IndexExpr.
#pragma once

#include "compiler/ir/box.h"

namespace kintile {

template <typename Int>
struct Steps {
  Int size;
  /// A rotated loop cuts its range into shards, and takes one block of each before the next of any,
  /// so that two slots are enough for a ring. Each tile starts at another shard.
  Int shards = 1;
  Int first_shard = 0;
  /// The tiles that take a block-cyclic loop's blocks in turn.
  Int cyclic_parts = 1;
  /// Shards are cut between whole blocks.
  bool has_whole_shards = false;

  Int stride() const { return size * cyclic_parts; }
  /// Some of a rotated loop's last steps may be empty.
  Int count(const Int& extent) const { return shards * ceil_div(longest_shard(extent), stride()); }
  Int largest_block(const Int& extent) const { return least(longest_shard(extent), size); }

  RangeOf<Int> block(const RangeOf<Int>& whole, const Int& step) const {
    if (shards == 1) return block_of(whole, step);
    return block_of(even_part(whole, floor_mod(step + first_shard, shards), shards, grain()),
                    floor_div(step, shards));
  }

  /// The steps whose blocks may meet `visible`, which lies in `whole`.
  RangeOf<Int> meeting(const RangeOf<Int>& whole, const RangeOf<Int>& visible) const {
    if (shards != 1) return {0, count(whole.size())};
    return {floor_div(visible.begin - whole.begin, stride()), count(visible.end - whole.begin)};
  }

  /// The steps whose blocks are whole and lie in `part`. The loop must not rotate.
  RangeOf<Int> inside(const RangeOf<Int>& whole, const RangeOf<Int>& part) const {
    const RangeOf<Int> both = part.clipped_to(whole);
    return {ceil_div(both.begin - whole.begin, stride()),
            floor_div(both.end - whole.begin, stride())};
  }

  /// Calls `visit(size, count)` for the sizes of the blocks of a range. Either may be zero.
  template <typename Visit>
  void for_each_size(const Int& extent, Visit visit) const {
    const Int cuts = has_whole_shards ? 1 : shards;
    const Int longer = floor_mod(extent, cuts);
    const Int shorter = floor_div(extent, cuts);
    for (const auto& [shard, like_it] :
         {std::pair(shorter + 1, longer), {shorter, cuts - longer}}) {
      visit(size, like_it * floor_div(shard, stride()));
      visit(least(floor_mod(shard, stride()), size), like_it);
    }
  }

 private:
  Int grain() const { return has_whole_shards ? size : 1; }
  Int longest_shard(const Int& extent) const {
    if (shards == 1) return extent;
    if (!has_whole_shards) return ceil_div(extent, shards);
    return least(extent, ceil_div(ceil_div(extent, size), shards) * size);
  }

  RangeOf<Int> block_of(const RangeOf<Int>& shard, const Int& round) const {
    const Int begin = shard.begin + round * stride();
    return {begin, least(shard.end, begin + size)};
  }
};

/// A block without its ends outside `visible`, which are cut off in whole grains.
template <typename Int>
RangeOf<Int> trimmed(const RangeOf<Int>& block, const RangeOf<Int>& visible, int64_t grain) {
  RangeOf<Int> kept = block;
  kept.begin += floor_div(greatest(visible.begin - block.begin, 0), grain) * grain;
  kept.end = least(block.end, block.begin + ceil_div(visible.end - block.begin, grain) * grain);
  return kept;
}

}  // namespace kintile
