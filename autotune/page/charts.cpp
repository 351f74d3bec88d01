#include <cmath>
#include "autotune/page/figures.h"
#include "autotune/page/svg.h"
#include "cost/bound.h"
#include "cost/report.h"
#include "support/text.h"
#include "targets/backend.h"

namespace kintile::page {

std::string sram_bars(const Plan& plan) {
  constexpr size_t kMostBars = 12;
  std::string html;
  for (size_t at = 0; at < plan.stages.size(); ++at) {
    const StagePlan& stage = plan.stages[at];
    std::vector<Bar> bars;
    for (const Placement& placement : plan.placements.list) {
      const auto bytes = static_cast<double>(placement.bytes);
      bars.push_back(
          {plan.pipeline.tensors[placement.tensor].name, bytes, bytes_text(bytes) + ", placed", 1});
    }
    for (size_t buffer = 0; buffer < stage.memory.size(); ++buffer) {
      const BufferMemory& memory = stage.memory[buffer];
      if (memory.num_stages == 0 || stage.layout.buffers[buffer].replaces != kNone) continue;
      bars.push_back({stage.program.buffers[buffer].name, memory.bytes(),
                      fmt::format("{} x {}", memory.num_stages, bytes_text(memory.slot_bytes))});
    }
    std::ranges::stable_sort(bars, std::greater(), &Bar::value);
    bars.resize(std::min(bars.size(), kMostBars));
    const std::string& func = plan.pipeline.stages[at].func;
    html += fmt::format(
        "<figure><figcaption>{}{} of {} on a tile</figcaption>{}</figure>",
        func.empty() ? "" : "Stage " + escaped(func) + ": ",
        bytes_text(static_cast<double>(stage.sram_bytes)),
        bytes_text(static_cast<double>(plan.machine.sram_bytes())),
        bar_chart(bars, static_cast<double>(plan.machine.sram_bytes()), "SRAM by tensor"));
  }
  return html;
}

std::string roofline(const Report& report) {
  const Plan& plan = *report.plan;
  const MachineSpec& machine = plan.machine.spec();
  const Bound bound = lower_bound(plan.problem, *plan.target, {});
  const double bandwidth = dram_bytes_per_cycle(machine);
  if (report.cycles == 0) return "<p>There is no work.</p>";
  const auto cycles = static_cast<double>(report.cycles);
  if (bound.matrix_flops == 0) {
    const double rate = static_cast<double>(report.dram_bytes) / cycles;
    return "<figure><figcaption>With no contraction, the roof is DRAM's rate</figcaption>" +
           bar_chart({{"bytes a cycle", rate, fmt::format("{:.4g} of {:.4g}", rate, bandwidth)}},
                     bandwidth, "Roofline") +
           "</figure>";
  }
  const double peak = bound.matrix_flops / bound.matrix_cycles;
  const Point ridge{peak / bandwidth, peak};
  const Point run{bound.matrix_flops / std::max(static_cast<double>(report.dram_bytes), 1.0),
                  bound.matrix_flops / cycles};
  const double least = std::min(run.x, ridge.x) / 8;
  const Point foot{least, least * bandwidth};
  const Point end{std::max(run.x, ridge.x) * 4, peak};
  Plot plot(std::array{run, foot, end}, "matrix FLOPs a DRAM byte", "matrix FLOPs a cycle");
  Svg& svg = plot.svg();
  svg.line(plot.place(foot), plot.place(ridge), kInk, 2,
           fmt::format("DRAM: {:.4g} bytes a cycle", bandwidth));
  svg.line(plot.place(ridge), plot.place(end), kInk, 2,
           fmt::format("peak: {:.4g} FLOPs a cycle", peak));
  const Point mark = plot.place(run);
  svg.dot(mark, 5, series_colour(1),
          fmt::format("{:.4g} FLOPs a byte, {:.4g} a cycle", run.x, run.y));
  svg.text({mark.x, mark.y + 19}, "this run", "middle");
  return "<figure>" + svg.finish("Roofline") + "</figure>";
}

std::string model_bars(const Report& report, const Usage* run) {
  const Usage model = model_plan(*report.plan).usage;
  const double bandwidth = dram_bytes_per_cycle(report.plan->machine.spec());
  std::vector<Bar> bars;
  const auto add = [&](std::string_view name, double modelled, std::optional<double> found,
                       std::string_view source) {
    if (modelled == 0 && found.value_or(0) == 0) return;
    bars.push_back({std::string(name), modelled, short_number(std::round(modelled)) + " modelled"});
    if (found)
      bars.push_back(
          {"", *found, fmt::format("{} {}", short_number(std::round(*found)), source), 1});
  };
  const auto add_both = [&](std::string_view name, auto read) {
    add(name, read(model), run ? std::optional(read(*run)) : std::nullopt, "emulated");
  };
  add("the whole run", model.cycles,
      report.source == Report::Source::Modelled ? std::nullopt
                                                : std::optional(static_cast<double>(report.cycles)),
      report.extrapolated ? "extrapolated" : to_string(report.source));
  add_both("matrix engine", [](const Usage& usage) { return usage.busy(Engine::Matrix); });
  add_both("vector engine", [](const Usage& usage) { return usage.busy(Engine::Vector); });
  add_both("DRAM", [&](const Usage& usage) { return usage.dram_bytes / bandwidth; });
  add_both("network port", [](const Usage& usage) { return usage.port_cycles; });
  add_both("link", [](const Usage& usage) { return usage.link_cycles; });
  const double most = bars.empty() ? 0 : std::ranges::max(bars, {}, &Bar::value).value;
  return "<figure><figcaption>Cycles, and the busiest part of each kind</figcaption>" +
         bar_chart(bars, most, "Model against the run") + "</figure>";
}

std::string trial_plot(const Tuned& tuned) {
  std::vector<Point> points;
  for (const auto& [modelled, found] : tuned.trials)
    points.push_back({static_cast<double>(std::max<int64_t>(modelled, 1)),
                      static_cast<double>(std::max<int64_t>(found, 1))});
  if (points.empty()) return "";
  double least = inf, most = 0;
  for (const Point point : points) {
    least = std::min({least, point.x, point.y});
    most = std::max({most, point.x, point.y});
  }
  const std::string source(to_string(tuned.report.source));
  Plot plot(std::array{Point{least, least}, Point{most, most}}, "modelled cycles",
            source + " cycles");
  plot.svg().line(plot.place(plot.low()), plot.place(plot.high()), kInk);
  for (size_t at = points.size(); at-- > 0;) {
    plot.svg().dot(plot.place(points[at]), at == 0 ? 5 : 3, series_colour(at == 0 ? 1 : 0),
                   fmt::format("{:.0f} modelled, {:.0f} {}", points[at].x, points[at].y, source));
  }
  return fmt::format(
      "<figure><figcaption>The {} candidates that ran to their end; the fastest in "
      "orange{}</figcaption>{}</figure>",
      points.size(),
      tuned.report.source == Report::Source::Emulated ? ". Long runs are extrapolated" : "",
      plot.svg().finish("Candidates"));
}

std::string scaling_plot(const std::vector<Tuned>& results) {
  std::vector<Tuned> sorted = results;
  const auto tiles_of = [](const Tuned& tuned) {
    return static_cast<double>(tuned.report.plan->machine.spec().live_count());
  };
  std::ranges::stable_sort(sorted, {}, tiles_of);
  std::vector<Point> points;
  for (const Tuned& tuned : sorted) {
    for (const int64_t cycles : {tuned.report.cycles, tuned.report.bound_cycles})
      points.push_back({tiles_of(tuned), static_cast<double>(std::max<int64_t>(cycles, 1))});
  }
  Plot plot(points, "tiles", fmt::format("{} cycles", to_string(results[0].report.source)));
  for (size_t at = 0; at < points.size(); ++at) {
    const std::string_view colour = at % 2 == 0 ? series_colour(0) : kInk;
    if (at >= 2)
      plot.svg().line(plot.place(points[at - 2]), plot.place(points[at]), colour,
                      at % 2 == 0 ? 2 : 1);
    if (at % 2 != 0) continue;
    const Mesh mesh = sorted[at / 2].report.plan->machine.mesh();
    const Point mark = plot.place(points[at]);
    plot.svg().dot(
        mark, 4, colour,
        fmt::format("{:.0f} cycles, {}", points[at].y, source_text(sorted[at / 2].report)));
    plot.svg().text({mark.x + 4, mark.y - 7}, fmt::format("{}x{}", mesh.rows, mesh.cols));
  }
  return "<figure><figcaption>The tuned schedules in blue, and the bound in black</figcaption>" +
         plot.svg().finish("Scaling") + "</figure>";
}

}  // namespace kintile::page
