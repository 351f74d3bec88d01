// Adds up the reports of a graph's kernels.
#pragma once

#include "graph/mesh/mesh_plan.h"

namespace kintile::graph {

/// Fills in the totals from `kernels`, which run one after another.
void add_up(GraphReport& report);

/// The kernel's report, with the SRAM that the graph's other tensors take meanwhile.
Report among_tensors(Report report, const MeshPlan& plan, int step);

/// Adds where each tensor lives. `calls` gives, by step, how many kernels ran before it.
void add_homes(GraphReport& report, const SizedGraph& graph, const MeshPlan& plan,
               const std::vector<int>& calls);

/// No plan that runs these kernels one after another takes fewer cycles: they need their engines,
/// and DRAM must pass the inputs, the results and the weights that SRAM cannot hold.
int64_t bound_of(const SizedGraph& graph, const MeshPlan& plan, const Machine& machine);

/// The calls of one kernel, together.
struct KernelTotal {
  const GraphReport::Call* first;
  int calls = 0;
  double seconds = 0;
};
/// The costliest first.
std::vector<KernelTotal> totals_by_kernel(const GraphReport& report);

/// A report's bottleneck, without its figures.
std::string limit_of(const Report& report);

}  // namespace kintile::graph
