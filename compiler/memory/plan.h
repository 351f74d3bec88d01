// Programs bound to a machine and to sizes. This is what a back end runs or prints.
#pragma once

#include "compiler/analysis/mask_bounds.h"
#include "compiler/memory/sram.h"

namespace kintile {

/// What an executor needs to step through the loop around a scope.
struct LoopPlan {
  Steps<int64_t> steps{};
  /// Of a loop that skips blocks. Symbols 2v and 2v + 1 are where variable v begins and ends.
  std::optional<VisibleRange> visible{};
};

struct StagePlan {
  Nest nest;
  Program program;
  Prices prices;
  Mapping mapping;
  Layout layout;
  std::vector<BufferMemory> memory;
  /// Of one tile, shards included.
  int64_t sram_bytes = 0;
  /// By scope. A Plan for any sizes has none, since it is only printed.
  std::vector<LoopPlan> loops{};
};

/// A stage with its memory laid out.
struct LaidOutStage : MappedStage {
  const std::vector<BufferMemory>& memory;
};

struct Plan {
  Problem problem;
  std::shared_ptr<const Target> target;
  Machine machine;  ///< The target's.
  Schedule schedule;
  Pipeline pipeline;
  Placements placements;
  std::vector<StagePlan> stages;  ///< As Pipeline::stages.

  const TargetTraits& traits() const { return target->traits(); }

  /// `stage` must be one of `stages`.
  LaidOutStage view(const StagePlan& stage) const {
    return {{pipeline, pipeline.stages[&stage - stages.data()], placements, machine.spec(),
             traits(), stage.nest, stage.program, stage.prices, stage.mapping, stage.layout},
            stage.memory};
  }
};

}  // namespace kintile
