// A graph's kernels on a mesh, each with the places of its tensors and the SRAM that is left for
// it.
#pragma once

#include "graph/mesh/sharding.h"
#include "targets/backend.h"

namespace kintile::graph {

/// All steps that are alike share one, so repeated layers are planned, emulated and tuned once.
class Job {
 public:
  Job(Problem problem, std::shared_ptr<const Backend> backend, Schedule placements,
      int64_t shard_bytes)
      : problem_(std::move(problem)),
        backend_(std::move(backend)),
        placements_(std::move(placements)),
        shard_bytes_(shard_bytes) {}

  const Problem& problem() const { return problem_; }
  /// Its machine has only the SRAM that the kernel may use, its own shards included.
  const Backend& backend() const { return *backend_; }
  const Schedule& placements() const { return placements_; }
  int64_t shard_bytes() const { return shard_bytes_; }

  /// Under the default schedule, which no stored result changes. Null if the kernel does not fit.
  const Plan* default_plan();
  /// Infinite then too, and if its shards make it too long to emulate.
  double modelled_cycles();
  /// Of the default plan, without data.
  const Report& emulated();

  /// Lets the emulator pick the default plan from a few, if the run is short enough for that.
  void refine();

  /// The default plan, or else the error that says why there is none.
  Plan untuned_plan();
  /// Under a stored schedule, unless that does not suit the job's shards.
  Plan plan_with(const Schedule& stored);
  /// The one that was kept, or else a stored one, or else the default.
  Plan best_plan();
  void keep(Plan plan) { kept_ = std::move(plan); }

 private:
  Problem problem_;
  std::shared_ptr<const Backend> backend_;
  Schedule placements_;
  int64_t shard_bytes_;
  std::optional<std::optional<Plan>> default_plan_;
  std::optional<Estimate> modelled_;
  std::optional<Report> emulated_;
  std::optional<Plan> kept_;
  bool is_refined_ = false;
};

/// The Problem of a step that is an algorithm.
Problem problem_of(const SizedGraph& graph, const Step& step);

/// By step. Algorithms with the same formulas, shapes, types and strides get one number; any other
/// step gets kNone.
std::vector<int> kinds_of_steps(const SizedGraph& graph);

class Jobs {
 public:
  Jobs(const SizedGraph& graph, const Machine& machine);

  const Grid& grid() const { return grid_; }
  int kind_of(int step) const { return kinds_[step]; }

  /// `shardings` is by buffer. `kept_bytes` is what each tile holds of all tensors at that step.
  /// `ahead` is a buffer that the step reads into its shards for the next, or kNone.
  std::shared_ptr<Job> find(int step, const std::vector<Sharding>& shardings, int64_t kept_bytes,
                            int ahead = kNone);

 private:
  const SizedGraph& graph_;
  Machine machine_;
  Grid grid_;
  std::vector<int> kinds_;
  std::map<std::vector<int64_t>, std::shared_ptr<Job>> known_;
};

}  // namespace kintile::graph
