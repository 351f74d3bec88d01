#include "targets/cpu/replay.h"

namespace kintile::cpu {
namespace {

/// Of the two steps that are noted. A larger body is left to the loops inside it.
constexpr size_t kMostWords = 4096;
constexpr int64_t kLeastSteps = 8;

/// True if the instruction may do something else in another block of `var` than move its addresses.
bool is_irregular(const Program& program, const Instruction& instruction, int var) {
  const auto varies = [&](NodeId id) { return id != kNone && has(program.graph[id].free, var); };
  if (const auto* begin = instruction.as<LoopBegin>()) return varies(begin->fully_masked);
  if (const auto* load = instruction.as<Load>())
    return load->clipped && has(program.buffers[load->buffer].vars, var);
  if (const auto* compute = instruction.as<Compute>())
    return !compute->has_kernel() || (compute->unmasked && varies(compute->unmasked->when));
  return instruction.as<Gather>() || instruction.as<Reduce>() || instruction.as<SkipUnless>();
}

}  // namespace

std::vector<bool> find_steady_loops(const StagePlan& stage) {
  const Program& program = stage.program;
  std::vector<bool> is_steady(program.scopes.size());
  for (auto at = program.code.begin(); at != program.code.end(); ++at) {
    const auto* begin = at->as<LoopBegin>();
    if (!begin) continue;
    const int var = stage.nest.loops[program.scopes[begin->body].loop].var;
    is_steady[begin->body] =
        stage.loops[begin->body].steps.shards == 1 &&
        std::none_of(at, program.code.begin() + begin->end,
                     [&](const Instruction& inner) { return is_irregular(program, inner, var); });
  }
  return is_steady;
}

void Replayer::note(KernelFunction function, std::span<const int64_t> words) {
  if (words_.size() + words.size() > kMostWords) {
    is_steady_[std::exchange(scope_, kNone)] = false;
    return;
  }
  calls_.push_back({function, words_.size()});
  words_.insert(words_.end(), words.begin(), words.end());
}

int64_t Replayer::after_step(int scope, int64_t step, int64_t end_step) {
  // The first step may overwrite what later ones add to.
  if (step == 0 && !is_noting() && is_steady_[scope] && end_step >= kLeastSteps) {
    scope_ = scope;
    calls_.clear();
    words_.clear();
  }
  if (scope != scope_ || step < 2) return 0;
  scope_ = kNone;
  // The last block may be short, and the step before it prefetches that one.
  const int64_t steps = end_step - 2 - (step + 1);
  replay(steps);
  return steps;
}

void Replayer::replay(int64_t steps) {
  const size_t half = words_.size() / 2;
  const std::span calls = std::span(calls_).subspan(calls_.size() / 2);
  moves_.clear();
  for (size_t call = 0; call < calls.size(); ++call) {
    const size_t first = calls[call].first_word;
    const size_t end = call + 1 < calls.size() ? calls[call + 1].first_word : words_.size();
    for (size_t word = first + kAheadAddress; word < end; ++word) {
      // How many lines to prefetch depends on a block's alignment, and does not grow.
      const bool is_address = word == first + kAheadAddress || word >= first + kFirstOperand;
      if (is_address && words_[word] != words_[word - half])
        moves_.emplace_back(word, words_[word] - words_[word - half]);
    }
  }
  for (int64_t step = 1; step <= steps && (step % 16 != 0 || pause_()); ++step) {
    for (const auto& [word, move] : moves_) words_[word] += move;
    for (const auto& [function, first_word] : calls) function(&words_[first_word]);
  }
}

}  // namespace kintile::cpu
