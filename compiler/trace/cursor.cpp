#include "compiler/trace/cursor.h"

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
      open(*begin);
      if (!advance(*begin)) position_ = begin->end;
    } else if (const auto* end = instruction.as<LoopEnd>()) {
      const LoopBegin& own = *code[end->begin].as<LoopBegin>();
      OpenLoop& loop = open_[depth_ - 1];
      if (after_step) loop.step += after_step(own.body, loop.step, loop.end_step);
      if (advance(own)) position_ = end->begin;
    } else if (starts_at_zero(box_at(0), instruction.first_part_only)) {
      return &instruction;
    }
  }
}

void Cursor::cut_short(int var, int64_t end) {
  Range& range = boxes_[depth_ * var_count_ + var];
  // A long block keeps whole vectors.
  const int64_t grain = stage_.layout.trim_grain;
  const bool is_vectors = grain > 0 && range.size() > 2 * grain;
  range.end =
      std::min(range.end, range.begin + round_up(end - range.begin, is_vectors ? grain / 2 : 1));
  cut_ |= bit(var);
}

void Cursor::open(const LoopBegin& begin) {
  const BoxView outer = box();
  std::ranges::copy(outer, boxes_.begin() + static_cast<std::ptrdiff_t>((depth_ + 1) * var_count_));
  const Loop& loop = stage_.nest.loops[stage_.program.scopes[begin.body].loop];
  const auto& [steps, mask] = stage_.loops[begin.body];
  OpenLoop& opened = open_[depth_++];
  opened = {{loop.var, loop.size, outer[loop.var], {}}, steps, outer[loop.var], 0, 0};
  if (steps.shards != 1) opened.steps.first_shard = stage_.mapping.first_shard(loop, work_.coords);
  if (mask) {
    const std::function<int64_t(int)> bound = [&](int symbol) {
      return symbol % 2 == 0 ? outer[symbol / 2].begin : outer[symbol / 2].end;
    };
    opened.visible = {mask->range.begin.evaluate(bound), mask->range.end.evaluate(bound)};
  }
  const Range range =
      opened.visible.empty() ? Range{} : opened.steps.meeting(opened.whole, opened.visible);
  opened.step = range.begin - 1;
  opened.end_step = range.end;
}

bool Cursor::advance(const LoopBegin& begin) {
  OpenLoop& loop = open_[depth_ - 1];
  const std::optional<VisibleRange>& mask = stage_.loops[begin.body].visible;
  if (loop.step == 0 && stage_.program.scopes[begin.body].loop == skip_.loop)
    loop.step += skip_.blocks;
  for (const int var : Members{cut_}) boxes_[depth_ * var_count_ + var] = box_at(depth_ - 1)[var];
  while (++loop.step < loop.end_step) {
    loop.block = loop.steps.block(loop.whole, loop.step);
    if (loop.block.clipped_to(loop.visible).empty()) continue;
    if (mask && stage_.layout.trim_grain != 0)
      loop.block = trimmed(loop.block, loop.visible, stage_.layout.trim_grain);
    boxes_[depth_ * var_count_ + loop.var] = loop.block;
    if (!mask || mask->is_exact || !skip_masked_run(begin)) return true;
  }
  --depth_;
  return false;
}

bool Cursor::skip_masked_run(const LoopBegin& begin) {
  const auto is_masked = [&] { return always(stage_.program.graph, begin.fully_masked, box()); };
  if (!is_masked()) return false;
  OpenLoop& loop = open_[depth_ - 1];
  Range& range = boxes_[depth_ * var_count_ + loop.var];
  // Doubling finds the end of the run, so a sparse mask costs no more than its own blocks.
  const int64_t first = loop.step;
  for (int64_t blocks = 2; loop.steps.shards == 1 && range.end < loop.whole.end; blocks *= 2) {
    range.end = loop.steps.block(loop.whole, first + blocks - 1).end;
    if (!is_masked()) break;
    loop.step = first + blocks - 1;
  }
  return true;
}

bool Cursor::guess_next(int scope, Box& next) const {
  const BoxView now = box_in(scope);
  next.assign(now.begin(), now.end());
  return guess_next_block(std::span(open_).first(stage_.program.scopes[scope].depth), next) != 0;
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
