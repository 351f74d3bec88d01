#include "cost/report.h"

#include <cmath>

#include "cost/bound.h"

namespace kintile {
namespace {

int64_t whole(double value) { return std::llround(std::min(value, 0x1p62)); }

std::string name_bottleneck(const Plan& plan, const Usage& usage) {
  constexpr double kSaturated = 0.7;
  const MachineSpec& machine = plan.machine.spec();
  const bool cores = plan.traits().shared_memory;
  const bool exact = plan.traits().exact_rates;
  if (usage.cycles == 0) return "nothing: there is no work";
  const std::vector<std::pair<double, std::string>> loads{
      {usage.busy(Engine::Matrix), "the busiest tile's matrix engine"},
      {usage.busy(Engine::Vector),
       cores ? "the busiest core's arithmetic" : "the busiest tile's vector engine"},
      {usage.busy(Engine::Dma),
       cores ? "the busiest core's copying" : "issuing transfers on the busiest tile"},
      {exact ? usage.dram_bytes / dram_bytes_per_cycle(machine) : 0, "DRAM"},
      {usage.port_cycles, "the busiest tile's network port"},
      {usage.link_cycles, "the busiest link"}};
  const auto& [cycles, name] =
      *std::ranges::max_element(loads, {}, [](const auto& load) { return load.first; });
  if (!exact) return name + ", by the model";
  size_t working = 0;
  for (const StagePlan& stage : plan.stages)
    working = std::max(working, stage.mapping.tiles.size());
  const std::string idle =
      !plan.traits().grid_of_blocks && std::cmp_less(working, machine.live_count())
          ? fmt::format("; {} of {} tiles have no work", machine.live_count() - working,
                        machine.live_count())
          : "";
  const double share = cycles / usage.cycles;
  if (share >= kSaturated)
    return fmt::format("{}, in use {:.0f}% of the time{}", name, 100 * share, idle);
  return fmt::format("latency: nothing is saturated, and {} is in use only {:.0f}% of the time{}",
                     name, 100 * share, idle);
}

}  // namespace

Report make_report(const Plan& plan, const Usage& usage, Report::Source source) {
  const MachineSpec& machine = plan.machine.spec();
  std::set<std::string> placed;
  for (const Placement& placement : plan.placements.list)
    placed.insert(plan.pipeline.tensors[placement.tensor].name);
  const Bound bound = lower_bound(plan.problem, *plan.target, placed);
  return {.source = source,
          .cycles = whole(std::ceil(usage.cycles)),
          .seconds = std::ceil(usage.cycles) / (source == Report::Source::Measured
                                                    ? plan.target->measured_clock_hz()
                                                    : machine.clock_hz),
          .bound_cycles = whole(std::floor(bound.cycles)),
          .utilization = usage.cycles > 0 ? bound.matrix_cycles / std::ceil(usage.cycles) : 0,
          .dram_bytes = whole(usage.dram_bytes),
          .noc_bytes = whole(usage.noc_bytes),
          .sram_peak_bytes = whole(usage.sram_peak_bytes),
          .bottleneck = name_bottleneck(plan, usage),
          .plan = std::make_shared<const Plan>(plan),
          .extrapolated = usage.extrapolated};
}

std::string source_text(const Report& report) {
  return fmt::format("{}{}", to_string(report.source),
                     report.extrapolated ? " in part and extrapolated" : "");
}

std::string_view to_string(Report::Source source) {
  constexpr std::array kNames{"modelled", "emulated", "measured"};
  return kNames.at(static_cast<size_t>(source));
}

std::string to_string(const Report& report) {
  const auto bytes = [](int64_t count) { return bytes_text(static_cast<double>(count)); };
  const std::string distance =
      report.bound_cycles == 0
          ? "none is known"
          : fmt::format(
                "{} cycles; the run takes {:.2f}x that", report.bound_cycles,
                static_cast<double>(report.cycles) / static_cast<double>(report.bound_cycles));
  return fmt::format(
      "time         {} ({} cycles, {})\n"
      "utilisation  {:.1f}% of the matrix peak\n"
      "bound        {}\n"
      "traffic      {} DRAM, {} between tiles{}\n"
      "SRAM         {} on the fullest tile\n"
      "bottleneck   {}\n",
      seconds_text(report.seconds), report.cycles, source_text(report), 100 * report.utilization,
      distance, bytes(report.dram_bytes), bytes(report.noc_bytes),
      report.source == Report::Source::Measured ? " (modelled)" : "", bytes(report.sram_peak_bytes),
      report.bottleneck);
}

}  // namespace kintile
