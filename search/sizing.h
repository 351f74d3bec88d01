#pragma once

#include "search/candidates.h"

namespace kintile {

/// Fills the open tile sizes of one schedule.
class Sizing {
 public:
  /// `whole` has the calls, with their sizes still open. A derived loop of one block is left out.
  Sizing(CandidateEvaluator& evaluator, const CandidateEvaluator::Structure& whole);

  /// Shrinks the blocks until they fit, then moves downhill by the model; and again from blocks
  /// that cut the `cut_together` variables. Returns the best `count` that it met, and up to as many
  /// with other loops, best first; if none fits, one with the smallest blocks and infinite cycles.
  std::vector<Candidate> descend(size_t count, VarSet cut_together);

  /// Every choice of sizes from a coarser ladder that fits.
  std::vector<Candidate> all();

 private:
  using Point = std::vector<int>;  ///< A rung for each open size; zero is the largest.
  using Verdict = CandidateEvaluator::Verdict;

  struct Open {
    int directive;
    VarSet vars;
    std::vector<int64_t> ladder;
    int needless_rung;  ///< At which the call changes nothing and is left out, or kNone.
  };

  /// Leaving out a batch dim's call drops no loop, since it gets one anyway.
  bool drops_loop(const Point& point, size_t at) const {
    return point[at] == 0 && open_[at].needless_rung == 0;
  }
  uint64_t structure_of(const Point& point) const;
  Directives calls_at(const Point& point) const;
  Verdict visit(const Point& point, bool only_if_fits);
  bool shrink(Point& point);
  bool improve(Point& point, bool in_pairs);
  std::vector<Candidate> best_seen(size_t count) const;

  CandidateEvaluator& evaluator_;
  Directives calls_;
  std::vector<Open> open_;
  std::map<uint64_t, std::optional<CandidateEvaluator::Structure>>
      structures_;  ///< By the calls left out.
  std::map<Point, Verdict> seen_;
};

}  // namespace kintile
