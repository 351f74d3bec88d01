// Puts schedules of one stage through the compiler and the cost model, reusing what they share.
#pragma once

#include <memory>

#include "compiler/stage_passes.h"
#include "cost/model.h"

namespace kintile {

/// Cycles of work that a schedule gives the matrix engine, the vector engine and DRAM. These are
/// counted rather than estimated, so no run is shorter than any of them. Zero under a mask.
using Loads = std::array<double, 3>;

/// A stage's calls, with every size filled in.
struct Candidate {
  Directives calls;
  double cycles = inf;  ///< By the model. Infinite if it is illegal or does not fit.
  double steps = 0;
  Loads loads{};
};

class CandidateEvaluator {
 public:
  /// Everything about a schedule but its block sizes, which may be changed in `nest`.
  struct Structure {
    Nest nest;
    CompiledStage compiled;
    std::shared_ptr<const TileSample> sample;

    const Mapping& mapping() const { return compiled.distributed->mapping; }
  };

  struct Verdict {
    double cycles;
    double steps;
    double overflow;  ///< See Target::overflow.
    Loads loads{};
  };

  /// With `for_export`, only what the Target can export counts as fitting.
  CandidateEvaluator(StagePasses passes, const CostModel& model, bool for_export)
      : passes_(std::move(passes)), model_(model), for_export_(for_export) {}

  OrRefusal<Structure> prepare(Directives calls);
  /// For the sizes that its nest has now. With `only_if_fits`, an overflow is not modelled.
  Verdict evaluate(Structure& structure, bool only_if_fits);

  const Stage& stage() const { return passes_.stage(); }
  const TargetTraits& traits() const { return passes_.target().traits(); }
  /// See Target::grained_vars. Empty unless the search is for export.
  std::optional<VarSet> grained_vars() const {
    return for_export_ ? passes_.target().grained_vars(stage()) : std::nullopt;
  }
  int64_t modelled() const { return modelled_; }

 private:
  std::shared_ptr<const TileSample> sample_of(const CompiledStage& compiled);

  StagePasses passes_;
  const CostModel& model_;
  bool for_export_;
  int64_t modelled_ = 0;
  /// A mapping's samples live as long as the passes keep the mapping. Each mask has its own.
  using Samples = std::map<const Program*, std::shared_ptr<const TileSample>>;
  std::map<std::weak_ptr<const DistributedStage>, Samples, std::owner_less<>> samples_;
};

}  // namespace kintile
