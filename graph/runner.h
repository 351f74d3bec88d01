// Runs a graph on the host or in the emulator.
#pragma once

#include <functional>

#include "graph/mesh/mesh_plan.h"
#include "support/fork_safe_mutex.h"

namespace kintile::graph {

using Arrays = std::vector<Array>;
/// Gets a call's inputs, and the outputs to write.
using Framework = std::function<void(const OpaqueCall&, const Arrays&, const Arrays&)>;

/// The graph at these sizes, after every pass.
SizedGraph optimised(const Graph& graph, const Machine& machine, const Sizes& sizes);

/// Throws ValueError unless the machine is an emulated mesh.
void require_mesh(const Machine& machine);

/// Without data, under each job's best plan.
GraphReport emulate_plan(const SizedGraph& graph, const MeshPlan& plan, const Machine& machine);

/// Threads may share one.
class Runner {
 public:
  Runner(Graph graph, Machine machine);

  /// `arguments` are the inputs and then the weights. `framework` may be empty, and `report` null.
  Arrays run(const Arrays& arguments, const Framework& framework, GraphReport* report) const;

 private:
  class Prepared;

  std::shared_ptr<const Prepared> prepared_for(const Sizes& sizes) const;

  Graph graph_;
  Machine machine_;
  mutable ForkSafeMutex mutex_;
  mutable std::map<Sizes, std::shared_ptr<const Prepared>> prepared_;
  /// On the host, by formula. A kernel serves every size, and remembers its schedules.
  mutable std::map<std::string, Kernel> kernels_;
};

}  // namespace kintile::graph
