#pragma once

#include "compiler/ir/box.h"

namespace kintile {

/// A loop that is open, and where it stands.
template <typename Int>
struct LoopState {
  int var;
  int64_t size;
  RangeOf<Int> whole;
  RangeOf<Int> block;
};

/// Turns `box` into a guess at the ranges that the body of `loops`, outermost first, will have
/// next. It is for prefetching, so it ignores masks and rotations. Returns 0 in the last block.
template <typename Int, typename Loops>
Int guess_next_block(const Loops& loops, std::vector<RangeOf<Int>>& box) {
  Int found = 0;
  for (auto loop = loops.rbegin(); loop != loops.rend() && found != 1; ++loop) {
    const auto& [var, size, whole, block] = static_cast<const LoopState<Int>&>(*loop);
    const Int goes_on = is_below(block.end, whole.end);
    const Int first = choose(goes_on, block.end, whole.begin);
    const Int last = size == 1 ? first + 1 : least(whole.end, first + least(size, box[var].size()));
    box[var] = {choose(found, box[var].begin, first), choose(found, box[var].end, last)};
    found = either(found, goes_on);
  }
  return found;
}

}  // namespace kintile
