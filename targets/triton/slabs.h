// Finds the temporaries that need not exist whole.
//
// Where one stage writes a large temporary and the next ones read it along the same dim, they all
// run for one slab of that dim before any runs for the next. A stage that sums over the dim adds
// each slab to its partial results.
#pragma once

#include "compiler/memory/plan.h"

namespace kintile::triton {

struct SlabGroup {
  std::string dim;
  /// The stages, of which the last is included.
  size_t first, last;
  /// For each temporary that is held one slab at a time, its axis along the dim.
  std::map<int, size_t> axes{};
  /// A slab is a whole number of every stage's blocks.
  int64_t grain = 1;
  /// The grain is small enough to keep a slab near its usual bytes.
  bool is_bounded = false;

  bool has_stage(size_t stage) const { return first <= stage && stage <= last; }
};

struct SlabPlan {
  /// The sums over a group's dim are split in it.
  Plan plan;
  std::vector<SlabGroup> groups{};
};

SlabPlan plan_slabs(const Plan& plan);

/// The variable that a stage has for a dim; kNone unless it has just one.
int var_of(const Stage& stage, const std::string& dim);

/// The plan's stages, each with these calls.
Schedule rescheduled(const Plan& plan, const std::function<Directives(size_t stage)>& calls_of);

}  // namespace kintile::triton
