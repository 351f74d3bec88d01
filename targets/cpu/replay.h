// In a steady loop each step makes the same kernel calls, at addresses that move by constant
// amounts. So two steps are interpreted and noted, and the rest are replayed from the difference.
#pragma once

#include "compiler/memory/plan.h"
#include "targets/cpu/codegen/generate.h"

namespace kintile::cpu {

/// By scope: true if the loop around it is steady, but for its first step and its last two.
std::vector<bool> find_steady_loops(const StagePlan& stage);

class Replayer {
 public:
  /// `pause` is called now and then, and returns false to stop.
  Replayer(std::vector<bool> is_steady, std::function<bool()> pause)
      : is_steady_(std::move(is_steady)), pause_(std::move(pause)) {}

  bool is_noting() const { return scope_ != kNone; }
  void note(KernelFunction function, std::span<const int64_t> words);

  /// As Cursor::after_step.
  int64_t after_step(int scope, int64_t step, int64_t end_step);

 private:
  struct Call {
    KernelFunction function;
    size_t first_word;
  };

  void replay(int64_t steps);

  std::vector<bool> is_steady_;
  std::function<bool()> pause_;
  int scope_ = kNone;  ///< Whose steps are being noted.
  std::vector<Call> calls_;
  std::vector<int64_t> words_;
  std::vector<std::pair<size_t, int64_t>> moves_;  ///< A word, and what each step adds to it.
};

}  // namespace kintile::cpu
