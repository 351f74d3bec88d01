// A stage's schedule calls, with their names looked up.
#pragma once

#include "compiler/ir/refusal.h"
#include "compiler/ir/stage.h"
#include "support/limits.h"

namespace kintile {

/// A size that covers any dim. An open size counts as this until it is filled.
inline constexpr int64_t kWhole = kMaxDimSize;

struct Loop {
  int var;
  int64_t size;
  int directive = kNone;  ///< kNone for the loop that a batch variable gets unasked.
  std::vector<Axis> rotation;
  int rotated_by = kNone;
  /// The tiles of a reduction group take its blocks in turn.
  bool block_cyclic = false;
};

struct Spread {
  std::vector<int> vars;
  Axis axis;
  bool cyclic;
  int directive;
};

struct Fetch {
  std::string tensor;
  VarSet at = 0;
  std::optional<int> buffers;
  int directive = kNone;
};

struct Nest {
  Directives directives;
  int64_t group_rows = kWhole;
  int64_t group_cols = kWhole;
  std::vector<Spread> spreads;  ///< The one over Groups comes first.
  std::vector<Loop> loops;      ///< Outermost first.
  std::vector<Fetch> fetches;
  std::vector<std::pair<int, OpenSize>> registers;
  VarSet distributed = 0;
  VarSet looped = 0;
  /// False if the stage fits only without Mapping::fixed_blocks.
  bool may_fix_blocks = true;

  /// The outermost loop over a variable, or null.
  const Loop* first_loop(int var) const;
  const Fetch* fetch_of(const std::string& tensor) const;
  /// Changes the size of a tile call, and of its loops.
  void resize(const Dag& graph, int directive, int64_t size);
};

/// Refuses calls that are illegal for this stage.
OrRefusal<Nest> resolve_nest(const Pipeline& pipeline, const Stage& stage, Directives directives);

/// A schedule's calls, sorted by what they apply to.
struct ScheduleParts {
  /// By Stage::func. There is an entry for each stage call.
  std::map<std::string, Directives> stages;
  Directives placements;

  std::set<std::string> stored() const;
};

ScheduleParts split_schedule(const Schedule& schedule);

}  // namespace kintile
