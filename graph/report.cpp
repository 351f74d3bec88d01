#include "graph/report.h"

#include <cmath>

#include "cost/bound.h"
#include "support/vectors.h"

namespace kintile {
namespace graph {

std::string limit_of(const Report& report) {
  return report.bottleneck.substr(0, report.bottleneck.find_first_of(":,"));
}

void add_up(GraphReport& total) {
  std::map<std::string, double> by_limit;
  double useful = 0;
  for (const GraphReport::Call& call : total.kernels) {
    const Report& own = call.report;
    total.cycles += own.cycles;
    total.seconds += own.seconds;
    total.dram_bytes += own.dram_bytes;
    total.noc_bytes += own.noc_bytes;
    total.sram_peak_bytes = std::max(total.sram_peak_bytes, own.sram_peak_bytes);
    total.extrapolated |= own.extrapolated;
    useful += own.utilization * own.seconds;
    by_limit[limit_of(own)] += own.seconds;
  }
  total.bottleneck = "nothing: there is no work";
  if (total.seconds == 0) return;
  total.utilization = useful / total.seconds;
  const auto worst =
      std::ranges::max_element(by_limit, {}, [](const auto& entry) { return entry.second; });
  total.bottleneck =
      fmt::format("{}, for {:.0f}% of the time", worst->first, 100 * worst->second / total.seconds);
}

Report among_tensors(Report report, const MeshPlan& plan, int step) {
  report.sram_peak_bytes += plan.kept_bytes[step] - plan.jobs[step]->shard_bytes();
  return report;
}

void add_homes(GraphReport& report, const SizedGraph& graph, const MeshPlan& plan,
               const std::vector<int>& calls) {
  for (size_t at = 0; at < graph.buffers.size(); ++at) {
    const SizedBuffer& buffer = graph.buffers[at];
    const auto [first, last] = plan.kept[at];
    if (first == kNone) continue;
    const Sharding& sharding = plan.shardings[at];
    const char* how = plan.is_read_ahead[at] ? "read ahead into SRAM"
                      : buffer.stays         ? "resident in SRAM"
                                             : "SRAM";
    report.homes.push_back(
        {buffer.name, bytes_of(buffer), !sharding.empty(),
         sharding.empty() ? "DRAM" : fmt::format("{}: {}", how, to_string(sharding)), calls[first],
         calls[last]});
  }
}

int64_t bound_of(const SizedGraph& graph, const MeshPlan& plan, const Machine& machine) {
  std::map<const Job*, Bound> bounds;
  std::vector<double> bytes(graph.buffers.size());
  double computing = 0;
  for (size_t at = 0; at < graph.steps.size(); ++at) {
    const Job* job = plan.jobs[at].get();
    if (!job) continue;
    if (!bounds.contains(job)) bounds[job] = lower_bound(job->problem(), job->backend(), {});
    computing += bounds[job].engine_cycles;
    const std::vector<View> views = joined(graph.steps[at].inputs, graph.steps[at].outputs);
    for (size_t place = 0; place < views.size(); ++place)
      bytes[views[place].buffer] = std::max(bytes[views[place].buffer], bounds[job].bytes[place]);
  }
  double passing = 0;
  double staying = 0;
  for (size_t at = 0; at < bytes.size(); ++at) {
    if (graph.buffers[at].origin != Origin::Computed)
      (graph.buffers[at].stays ? staying : passing) += bytes[at];
  }
  for (const View& result : graph.results) passing += bytes[result.buffer];
  const MachineSpec& spec = machine.spec();
  passing += std::max(staying - static_cast<double>(spec.sram_bytes) * spec.live_count(), 0.0);
  return static_cast<int64_t>(std::max(computing, passing / dram_bytes_per_cycle(spec)));
}

std::vector<KernelTotal> totals_by_kernel(const GraphReport& report) {
  std::map<int, KernelTotal> by_kernel;
  for (const GraphReport::Call& call : report.kernels) {
    KernelTotal& total = by_kernel.try_emplace(call.kernel, KernelTotal{&call}).first->second;
    ++total.calls;
    total.seconds += call.report.seconds;
  }
  std::vector<KernelTotal> totals;
  totals.reserve(by_kernel.size());
  for (const auto& [kernel, total] : by_kernel) totals.push_back(total);
  std::ranges::stable_sort(totals, std::greater(), &KernelTotal::seconds);
  return totals;
}

}  // namespace graph

std::string to_string(const GraphReport& report) {
  constexpr size_t kMostListed = 12;
  const std::vector<graph::KernelTotal> totals = graph::totals_by_kernel(report);
  std::string text = fmt::format("{}\n\n{}kernels      {} calls of {} distinct ones\n",
                                 report.title, to_string(static_cast<const Report&>(report)),
                                 report.kernels.size(), totals.size());
  std::array<double, 2> bytes{};
  for (const GraphReport::Home& home : report.homes)
    bytes[static_cast<size_t>(home.in_sram)] += static_cast<double>(home.bytes);
  if (!report.homes.empty())
    text += fmt::format("tensors      {} in SRAM, {} in DRAM\n", bytes_text(bytes[1]),
                        bytes_text(bytes[0]));
  if (!report.fallbacks.empty())
    text += fmt::format(
        "not timed    {}\n",
        join_as(std::set(report.fallbacks.begin(), report.fallbacks.end()), std::identity()));
  for (const std::string& note : report.notes) text += fmt::format("note         {}\n", note);
  text += fmt::format("\n{:<44}{:>6}{:>8}{:>8}  bottleneck\n", "the costliest kernels", "calls",
                      "time", "matrix");
  for (const auto& [first, calls, seconds] :
       std::span(totals).first(std::min(totals.size(), kMostListed))) {
    text += fmt::format("{:<44.43}{:>6}{:>7.1f}%{:>7.0f}%  {}\n", first->name, calls,
                        report.seconds > 0 ? 100 * seconds / report.seconds : 0,
                        100 * first->report.utilization, graph::limit_of(first->report));
  }
  return text;
}

}  // namespace kintile
