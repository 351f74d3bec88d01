#include "graph/runner.h"

#include "cost/report.h"
#include "dsl/arrays.h"
#include "dsl/results.h"
#include "dsl/serialize.h"
#include "graph/report.h"
#include "runtime/backends.h"
#include "support/interrupt.h"
#include "support/limits.h"
#include "support/memory.h"
#include "support/vectors.h"
#include "targets/mesh/emulator.h"

namespace kintile {
namespace graph {
namespace {

bool is_mesh(const Machine& machine) {
  return backend_for(machine)->timing() == Report::Source::Emulated;
}

/// The types for which the matrix engine beats the vector engine even on a single row.
std::set<DType> padded_types(const Machine& machine) {
  if (!is_mesh(machine)) return {};
  std::set<DType> types;
  for (const DType type : {DType::F32, DType::BF16, DType::F16}) {
    const ContractionRate rate = contraction_rate(machine.spec(), type);
    const double one_row = rate.sustained_flops_per_cycle / static_cast<double>(rate.rows);
    if (one_row * vector_cycles(machine.spec(), 1) > 1) types.insert(type);
  }
  return types;
}

std::string title_of(const SizedGraph& graph, const Machine& machine) {
  return fmt::format("{} on {}", graph.name, to_string(machine));
}

Array dense(const Array& array) {
  return is_row_major(array.shape(), array.strides()) ? array : array.astype(array.dtype());
}

}  // namespace

SizedGraph optimised(const Graph& graph, const Machine& machine, const Sizes& sizes) {
  SizedGraph sized = with_sizes(graph.data(), sizes);
  drop_unused_steps(sized);
  choose_layouts(sized);
  fuse_steps(sized, padded_types(machine));
  return sized;
}

void require_mesh(const Machine& machine) {
  if (!is_mesh(machine))
    fail<ValueError>("the {} is not emulated; name a mesh machine", machine.name());
}

GraphReport emulate_plan(const SizedGraph& graph, const MeshPlan& plan, const Machine& machine) {
  GraphReport report;
  report.source = Report::Source::Emulated;
  report.title = title_of(graph, machine);
  std::map<Job*, GraphReport::Call> known;
  std::vector<int> calls;
  for (int at = 0; at < std::ssize(graph.steps); ++at) {
    calls.push_back(static_cast<int>(report.kernels.size()));
    const Step& step = graph.steps[at];
    if (std::holds_alternative<WhileLoop>(step.work)) {
      fail<ValueError>(
          "{} has a while loop whose length depends on data; time it on data, with profile",
          graph.name);
    }
    Job* job = plan.jobs[at].get();
    if (std::holds_alternative<OpaqueCall>(step.work))
      report.fallbacks.push_back(name_of(step.work));
    if (!job) continue;
    if (!known.contains(job)) {
      const Plan best = job->best_plan();
      const bool is_default = job->default_plan() && job->default_plan()->schedule == best.schedule;
      known.emplace(job, GraphReport::Call{name_of(step.work),
                                           is_default ? job->emulated()
                                                      : make_report(best, mesh::emulate_plan(best),
                                                                    report.source),
                                           static_cast<int>(known.size())});
    }
    GraphReport::Call& call = report.kernels.emplace_back(known.at(job));
    call.report = among_tensors(call.report, plan, at);
  }
  add_up(report);
  add_homes(report, graph, plan, calls);
  report.bound_cycles = bound_of(graph, plan, machine);
  return report;
}

/// A graph at given sizes, with what runs each step.
class Runner::Prepared {
 public:
  Prepared(SizedGraph graph, const Machine& machine, std::map<std::string, Kernel>& kernels)
      : graph_(std::move(graph)),
        machine_(machine),
        arena_(reuse_buffers(graph_)),
        arguments_(arguments_of(graph_)),
        kinds_(kinds_of_steps(graph_)),
        parts_(graph_.steps.size()) {
    if (is_mesh(machine)) plan_ = plan_on_mesh(graph_, machine);
    std::map<Job*, std::pair<int, std::shared_ptr<const Executable>>> built;
    for (size_t at = 0; at < parts_.size(); ++at) {
      const Step& step = graph_.steps[at];
      if (const auto* loop = std::get_if<WhileLoop>(&step.work)) {
        parts_[at].test = std::make_unique<Runner>(loop->test, machine);
        parts_[at].body = std::make_unique<Runner>(loop->body, machine);
      } else if (Job* job = plan_ ? plan_->jobs[at].get() : nullptr) {
        if (!built.contains(job))
          built.try_emplace(job, built.size(), job->backend().build(job->best_plan()));
        std::tie(kinds_[at], parts_[at].executable) = built.at(job);
      } else if (const Algorithm* algorithm = step.algorithm()) {
        const std::string key = to_json(*algorithm).dump();
        if (!kernels.contains(key)) kernels.emplace(key, compile(*algorithm, machine));
        parts_[at].kernel = kernels.at(key);
      }
    }
  }

  Arrays run(const Arrays& given, const Framework& framework, GraphReport* report) const {
    const std::shared_ptr<void> arena = allocate(arena_.bytes);
    std::vector<char*> addresses(graph_.buffers.size());
    for (size_t at = 0; at < addresses.size(); ++at) {
      const std::optional<Array>& values = graph_.buffers[at].values;
      addresses[at] =
          values ? static_cast<char*>(values->raw_data())
                 : static_cast<char*>(arena.get()) + std::max<int64_t>(arena_.offsets[at], 0);
    }
    Arrays arguments, results;
    for (size_t at = 0; at < given.size(); ++at)
      addresses[arguments_[at]] =
          static_cast<char*>(arguments.emplace_back(dense(given[at])).raw_data());
    for (const View& view : graph_.results) {
      results.push_back(new_result(graph_.buffers[view.buffer].type, view.shape));
      addresses[view.buffer] = static_cast<char*>(results.back().raw_data());
    }
    const auto arrays_of = [&](const std::vector<View>& views) {
      Arrays arrays;
      for (const auto& [buffer, offset, shape, strides] : views) {
        const DType type = graph_.buffers[buffer].type;
        arrays.emplace_back(
            addresses[buffer] + (element_count(shape) > 0 ? offset * element_bytes(type) : 0), type,
            shape, strides);
      }
      return arrays;
    };
    std::vector<int> calls;
    for (int at = 0; at < std::ssize(parts_); ++at) {
      poll_interrupt();
      if (report) calls.push_back(static_cast<int>(report->kernels.size()));
      run_step(at, arrays_of(graph_.steps[at].inputs), arrays_of(graph_.steps[at].outputs),
               framework, report);
    }
    if (report) finish(*report, calls);
    return results;
  }

 private:
  struct Part {
    std::optional<Kernel> kernel;
    std::shared_ptr<const Executable> executable;
    std::unique_ptr<Runner> test, body;
  };

  void run_step(int at, const Arrays& inputs, const Arrays& outputs, const Framework& framework,
                GraphReport* report) const {
    const Part& part = parts_[at];
    const auto& work = graph_.steps[at].work;
    if (part.test) return run_loop(at, inputs, outputs, framework, report);
    if (std::holds_alternative<Bitcast>(work))
      return copy_elements({inputs[0].raw_data(), outputs[0].dtype(), outputs[0].shape()},
                           outputs[0]);
    if (const auto* call = std::get_if<OpaqueCall>(&work)) {
      if (!framework)
        fail<RunError>("{} calls {}, which only its framework can run", graph_.name, call->name);
      if (report) report->fallbacks.push_back(call->name);
      return framework(*call, inputs, outputs);
    }
    if (report) {
      report->kernels.push_back(
          {name_of(work),
           part.kernel ? part.kernel->profile(inputs, {}, outputs).report
                       : among_tensors(part.executable->profile(inputs, outputs, {}), *plan_, at),
           kinds_[at]});
    } else if (part.kernel) {
      (*part.kernel)(inputs, {}, outputs);
    } else {
      part.executable->run(inputs, outputs, {});
    }
  }

  void run_loop(int at, Arrays values, const Arrays& outputs, const Framework& framework,
                GraphReport* report) const {
    // The framework's maker of results is for the graph's own, which alone it hands back.
    struct PlainResults : ResultMaker {
      Array make(DType dtype, Shape shape) override {
        return Array::empty(dtype, std::move(shape));
      }
    } const plain;
    const auto run_part = [&](const Runner& runner, int number) {
      GraphReport own;
      Arrays results = runner.run(values, framework, report ? &own : nullptr);
      for (GraphReport::Call& call : own.kernels) {
        call.kernel = static_cast<int>(hash_step(hash_step(number, at), call.kernel) >> 34U) +
                      static_cast<int>(parts_.size());
        report->kernels.push_back(std::move(call));
      }
      return results;
    };
    for (int64_t trips = 0; run_part(*parts_[at].test, 1)[0].at({}) != 0; ++trips) {
      if (trips == kMaxLoopTrips)
        fail<RunError>("{}: a while loop went on past the limit of {} trips", graph_.name,
                       kMaxLoopTrips);
      std::ranges::copy(run_part(*parts_[at].body, 2), values.begin());
    }
    for (size_t place = 0; place < outputs.size(); ++place)
      copy_elements(values[place], outputs[place]);
  }

  void finish(GraphReport& report, const std::vector<int>& calls) const {
    report.title = title_of(graph_, machine_);
    report.source = plan_ ? Report::Source::Emulated : Report::Source::Measured;
    add_up(report);
    if (plan_) {
      add_homes(report, graph_, *plan_, calls);
      report.bound_cycles = bound_of(graph_, *plan_, machine_);
      return;
    }
    for (const GraphReport::Call& call : report.kernels)
      report.bound_cycles += call.report.bound_cycles;
  }

  SizedGraph graph_;
  Machine machine_;
  Arena arena_;
  std::vector<int> arguments_;
  std::vector<int> kinds_;
  std::optional<MeshPlan> plan_;
  std::vector<Part> parts_;  ///< By step.
};

Runner::Runner(Graph graph, Machine machine)
    : graph_(std::move(graph)), machine_(std::move(machine)) {
  const TargetTraits traits = backend_for(machine_)->traits();
  if (traits.grid_of_blocks || traits.process_per_tile)
    fail<ValueError>("a graph runs on the host or on an emulated mesh, and not on {}",
                     machine_.name());
}

std::shared_ptr<const Runner::Prepared> Runner::prepared_for(const Sizes& sizes) const {
  constexpr size_t kMostRemembered = 64;
  const std::scoped_lock lock(mutex_);
  if (const auto known = prepared_.find(sizes); known != prepared_.end()) return known->second;
  if (prepared_.size() == kMostRemembered) {
    prepared_.clear();
    kernels_.clear();
  }
  auto made =
      std::make_shared<const Prepared>(optimised(graph_, machine_, sizes), machine_, kernels_);
  return prepared_[sizes] = std::move(made);
}

Arrays Runner::run(const Arrays& arguments, const Framework& framework, GraphReport* report) const {
  return prepared_for(sizes_of_arguments(graph_.data(), arguments))
      ->run(arguments, framework, report);
}

}  // namespace graph

std::vector<Array> GraphKernel::operator()(const std::vector<Array>& inputs) const {
  return runner_->run(joined(inputs, weights_), {}, nullptr);
}

GraphKernel::Profile GraphKernel::profile(const std::vector<Array>& inputs) const {
  Profile profile;
  profile.outputs = runner_->run(joined(inputs, weights_), {}, &profile.report);
  return profile;
}

GraphKernel compile(const Graph& graph, const Machine& machine, const Weights& weights) {
  GraphKernel kernel;
  kernel.runner_ = std::make_shared<const graph::Runner>(graph, machine);
  for (const Graph::Argument& weight : graph.weights()) {
    if (!weights.contains(weight.name))
      fail<ValueError>("{} needs the weight '{}'", graph.name(), weight.name);
    kernel.weights_.push_back(weights.at(weight.name));
  }
  return kernel;
}

GraphReport emulate(const Graph& graph, const Machine& machine, const Sizes& sizes) {
  graph::require_mesh(machine);
  const graph::SizedGraph sized = graph::optimised(graph, machine, sizes);
  return graph::emulate_plan(sized, graph::plan_on_mesh(sized, machine), machine);
}

std::string lower(const Graph& graph, const Machine& machine, const Sizes& sizes) {
  return graph::to_string(graph::optimised(graph, machine, sizes));
}

}  // namespace kintile
