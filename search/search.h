// Completes a schedule by the cost model alone. The default schedule is a short search, and the
// tuner starts from a long one.
#pragma once

#include "search/candidates.h"

namespace kintile {

struct Effort {
  size_t distributions;  ///< That get their sizes filled, in the usual loop order.
  size_t finalists;      ///< That get other orders, rotations and buffers too.
  size_t sizes_each;     ///< Candidates kept for each of those.
  bool exhaustive = false;
  /// Called between steps with the number of schedules modelled. Returns false to stop.
  std::function<bool(int64_t)> proceed{};
  /// See CandidateEvaluator. `search_schedules` sets this itself.
  bool for_export = false;
};

inline const Effort kQuickEffort{7, 2, 1};

/// A shorter run on a mesh is bound by latencies, which the model knows least well.
inline constexpr double kShortCycles = 2e4;

/// One choice of which Funcs are stored, and candidates for each stage, best first.
struct Staging {
  std::vector<std::string> funcs;  ///< As Stage::func.
  std::vector<std::vector<Candidate>> stages;
  Directives placements;

  double cycles() const;
  /// With candidate `choice[stage]` for each stage.
  Schedule schedule(const Algorithm& algorithm, const std::vector<size_t>& choice) const;
};

struct SearchResult {
  std::vector<Staging>
      stagings;  ///< Best first. If nothing fits, the first shows why once planned.
  int64_t modelled = 0;
};

/// Keeps the calls of `given` and fills their open sizes. A stage with no loops gets derived ones;
/// if none has any, Funcs may be stored as well. If the Target can export some of these schedules,
/// it gives only those.
SearchResult search_schedules(const Problem& problem, const Target& target, const CostModel& model,
                              const Schedule& given, const Effort& effort);

/// The best of a short search; `given` itself if it leaves nothing open.
Schedule complete_schedule(const Problem& problem, const Target& target, const CostModel& model,
                           const Schedule& given);

}  // namespace kintile
