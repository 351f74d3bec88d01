#include "cost/model.h"

namespace kintile {

Estimate model_stage(const CostModel& model, const MappedStage& stage, const Blocking& blocking,
                     const TileSample& sample) {
  Estimate slowest;
  for (const TileSample::Tile& tile : sample.busiest) {
    const Estimate estimate = model.estimate(stage, blocking, tile);
    if (estimate.usage.cycles > slowest.usage.cycles) slowest = estimate;
  }
  return slowest;
}

Estimate model_plan(const CostModel& model, const Plan& plan) {
  Estimate total;
  for (const StagePlan& stage : plan.stages) {
    const MappedStage view = plan.view(stage);
    Estimate estimate =
        model_stage(model, view, Blocking(view), sample_tiles(stage.program, stage.mapping));
    if (stage.sram_bytes > 0)
      estimate.usage.sram_peak_bytes = static_cast<double>(stage.sram_bytes);
    total.usage.append(estimate.usage);
    total.steps += estimate.steps;
  }
  return total;
}

}  // namespace kintile
