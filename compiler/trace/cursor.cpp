#include "compiler/trace/cursor.h"

#include <ranges>

#include "compiler/analysis/intervals.h"

namespace kintile {

Cursor::Cursor(const StagePlan& stage, const TileWork& work, Skip skip)
    : stage_(stage),
      work_(work),
      skip_(skip),
      var_count_(stage.program.graph.vars.size()),
      boxes_((stage.nest.loops.size() + 1) * var_count_),
      open_(stage.nest.loops.size()),
      position_(static_cast<int>(stage.program.code.size())) {}

const Instruction* Cursor::next() {
  const std::vector<Instruction>& code = stage_.program.code;
  while (true) {
    if (++position_ >= std::ssize(code)) {
      if (item_ + 1 == std::ssize(work_.items)) return nullptr;
      std::ranges::copy(work_.items[++item_].box, boxes_.begin());
      position_ = 0;
    }
    const Instruction& instruction = code[position_];
    if (const auto* begin = instruction.as<LoopBegin>()) {
      std::ranges::copy(box(),
                        boxes_.begin() + static_cast<std::ptrdiff_t>((depth_ + 1) * var_count_));
      const Loop& loop = stage_.nest.loops[stage_.program.scopes[begin->body].loop];
      open_[depth_++] = {loop.var, loop.size, -1};
      if (!advance(*begin)) position_ = begin->end;
    } else if (const auto* end = instruction.as<LoopEnd>()) {
      if (advance(*code[end->begin].as<LoopBegin>())) position_ = end->begin;
    } else if (starts_at_zero(box_at(0), instruction.first_part_only)) {
      return &instruction;
    }
  }
}

bool Cursor::advance(const LoopBegin& begin) {
  const Loop& loop = stage_.nest.loops[stage_.program.scopes[begin.body].loop];
  const Range whole = box_at(depth_ - 1)[loop.var];
  const int64_t shards = stage_.mapping.shard_count(loop);
  const int64_t stride = loop.size * stage_.mapping.cyclic_parts(loop);
  int64_t offset = 0;
  for (const Axis axis : loop.rotation) offset += work_.coords.position(axis);

  Range& range = boxes_[depth_ * var_count_ + loop.var];
  if (open_[depth_ - 1].step == 0 && stage_.program.scopes[begin.body].loop == skip_.loop)
    open_[depth_ - 1].step += skip_.blocks;
  // One block of each shard goes round the ring before the next, so two slots are enough.
  for (int64_t& step = ++open_[depth_ - 1].step;
       step / shards * stride < ceil_div(whole.size(), shards); ++step) {
    const Range shard = shards == 1 ? whole : even_part(whole, (step + offset) % shards, shards);
    range.begin = shard.begin + step / shards * stride;
    range.end = std::min(shard.end, range.begin + loop.size);
    if (range.empty()) continue;
    if (!is_masked(begin)) {
      if (stage_.layout.trim_grain != 0 && begin.fully_masked != kNone &&
          has(stage_.program.graph[begin.fully_masked].free, loop.var)) {
        trim(begin, range);
      }
      return true;
    }
    // Doubling finds the end of a hidden run, so a narrow window costs no more than its own blocks.
    for (int64_t blocks = 2; shards == 1 && range.end < whole.end; blocks *= 2) {
      range.end = std::min(whole.end, range.begin + blocks * stride);
      if (!is_masked(begin)) break;
      step += blocks / 2;
    }
  }
  --depth_;
  return false;
}

void Cursor::trim(const LoopBegin& begin, Range& range) {
  const int64_t grain = stage_.layout.trim_grain;
  const Range block = range;
  if (interval_of(stage_.program.graph, begin.fully_masked, box()).high == 0) return;
  const auto edge = [&](int64_t at) { return std::min(block.begin + at * grain, block.end); };
  const auto hides = [&](int64_t first, int64_t last) {
    range = {edge(first), edge(last)};
    return is_masked(begin);
  };
  const int64_t grains = ceil_div(block.size(), grain);
  const auto inner = std::views::iota(int64_t{1}, grains);
  const auto first = static_cast<int64_t>(
      std::ranges::partition_point(inner, [&](int64_t at) { return hides(0, at); }) -
      inner.begin());
  const auto later = std::views::iota(first + 1, grains);
  const int64_t last =
      first + 1 +
      static_cast<int64_t>(
          std::ranges::partition_point(later, [&](int64_t at) { return !hides(at, grains); }) -
          later.begin());
  range = {edge(first), edge(last)};
}

bool Cursor::guess_next(int scope, Box& next) const {
  const BoxView now = box_in(scope);
  next.assign(now.begin(), now.end());
  for (int depth = stage_.program.scopes[scope].depth; depth-- > 0;) {
    const OpenLoop& loop = open_[depth];
    const Range whole = box_at(depth)[loop.var];
    const int64_t end = box_at(depth + 1)[loop.var].end;
    const int64_t first = end < whole.end ? end : whole.begin;
    next[loop.var] = {first,
                      std::min(whole.end, first + std::min(loop.size, now[loop.var].size()))};
    if (end < whole.end) return true;
  }
  return false;
}

bool Cursor::is_masked(const LoopBegin& begin) const {
  return begin.fully_masked != kNone && always(stage_.program.graph, begin.fully_masked, box());
}

bool Cursor::is_fresh(const Compute& compute) const {
  if (compute.start() != Compute::Start::FirstBlock)
    return compute.start() == Compute::Start::Fresh;
  return std::none_of(open_.begin(), open_.begin() + depth_, [&](const OpenLoop& loop) {
    return has(compute.reduced(), loop.var) && loop.step > 0;
  });
}

bool Cursor::is_unmasked(const Compute& compute) const {
  return compute.unmasked && always(stage_.program.graph, compute.unmasked->when, box());
}

uint64_t Cursor::moment(int64_t steps_back) const {
  // A small seed could cancel the position, and a hash of zero swallows the zeros that follow it.
  constexpr uint64_t kSeed = 0x243f6a8885a308d3;
  uint64_t hash = hash_step(hash_step(kSeed, position_), work_.items[item_].id);
  for (int depth = 0; depth < depth_; ++depth)
    hash = hash_step(hash, open_[depth].step - (depth + 1 == depth_ ? steps_back : 0));
  return hash;
}

}  // namespace kintile
