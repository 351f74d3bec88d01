#pragma once

#include "compiler/loops/next_block.h"
#include "compiler/memory/plan.h"

namespace kintile {

/// Leaves out blocks of a loop, from its second on, to shorten a run that is only timed.
struct Skip {
  int loop = kNone;
  int64_t blocks = 0;
};

/// Steps one tile through a stage's Program. It runs the loops, skips empty and masked blocks and
/// what other tiles own, and stops at each instruction that is left. It can be paused at any of
/// them, so one thread can take turns on many tiles.
class Cursor {
 public:
  Cursor(const StagePlan& stage, const TileWork& work, Skip skip = {});

  /// If set, it is called after each step of a loop, with the loop's scope, that step and the end
  /// of its steps. It returns how many further steps it has done itself.
  std::function<int64_t(int, int64_t, int64_t)> after_step;

  /// Null at the end.
  const Instruction* next();

  /// Leaves out the rest of this scope, for this block.
  void skip_block() { position_ = end_of_scope(stage_.program, position_) - 1; }

  /// For the rest of this scope, in this block, a variable need not go past `end`.
  void cut_short(int var, int64_t end);

  int position() const { return position_; }
  BoxView box() const { return box_at(depth_); }
  /// The ranges in a scope that is open.
  BoxView box_in(int scope) const { return box_at(stage_.program.scopes[scope].depth); }

  /// The step that an open scope's loop is at.
  int64_t step_in(int scope) const { return open_[stage_.program.scopes[scope].depth - 1].step; }
  /// A guess at the ranges that an open scope will have next. False if this is the work item's
  /// last.
  bool guess_next(int scope, Box& next) const;

  /// True if the Compute here must overwrite its result.
  bool is_fresh(const Compute& compute) const;
  /// True if the Compute here may use its unmasked formula.
  bool is_unmasked(const Compute& compute) const;

  /// The same on all tiles that are at this instruction and iteration. `steps_back` goes to an
  /// earlier iteration of the innermost loop.
  uint64_t moment(int64_t steps_back = 0) const;

 private:
  struct OpenLoop : LoopState<int64_t> {
    Steps<int64_t> steps;
    Range visible;
    int64_t step;
    int64_t end_step;
  };

  BoxView box_at(int depth) const {
    return BoxView(boxes_).subspan(depth * var_count_, var_count_);
  }
  void open(const LoopBegin& begin);
  /// Moves the innermost open loop to its next block with work. False at its end.
  bool advance(const LoopBegin& begin);
  /// For a mask that has no exact bounds. True if it hides the innermost loop's block.
  bool skip_masked_run(const LoopBegin& begin);

  const StagePlan& stage_;
  const TileWork& work_;
  Skip skip_;
  size_t var_count_;
  std::vector<Range> boxes_;  ///< One box for each depth.
  std::vector<OpenLoop> open_;
  VarSet cut_ = 0;
  int item_ = -1;
  int position_;
  int depth_ = 0;
};

}  // namespace kintile
