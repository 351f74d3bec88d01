// Whole models. kintile.h leaves this out, since it overloads `compile`, `emulate` and the like.
#pragma once

#include <kintile/autotune.h>

namespace kintile {

struct GraphData;
namespace graph {
class Runner;
}

/// By name.
using Weights = std::map<std::string, Array>;

/// A model as steps: algorithms on views of tensors, loops, and calls that only its framework can
/// run. It holds no weights. Python's `capture` makes one.
class Graph {
 public:
  struct Argument {
    std::string name;
    DType dtype;
    Shape shape;  ///< At the sizes that it was captured with.
  };

  explicit Graph(std::shared_ptr<const GraphData> data) : data_(std::move(data)) {}

  const std::string& name() const;
  std::vector<Argument> inputs() const;
  std::vector<Argument> weights() const;

  void save(const std::string& path) const;
  static Graph load(const std::string& path);

  const GraphData& data() const { return *data_; }

 private:
  std::shared_ptr<const GraphData> data_;
};

std::string to_string(const Graph& graph);

/// The totals of one run of a graph, and its parts.
struct GraphReport : Report {
  struct Call {
    std::string name;
    Report report;
    int kernel;  ///< Calls with the same number share one schedule.
  };
  struct Home {
    std::string name;
    int64_t bytes;
    bool in_sram;
    std::string place;  ///< In words.
    /// The first and the last of `kernels` during which it is kept.
    int first, last;
  };

  std::string title;
  std::vector<Call> kernels;  ///< In the order in which they run.
  /// Of the tensors that kernels read or write. The host has none.
  std::vector<Home> homes;
  /// The calls that are left to the framework. They add no time.
  std::vector<std::string> fallbacks;
  std::vector<std::string> notes;
};

std::string to_string(const GraphReport& report);
std::string to_html(const GraphReport& report);

/// A graph, ready to run at any sizes that it allows. Threads may share one.
class GraphKernel {
 public:
  struct Profile {
    std::vector<Array> outputs;
    GraphReport report;
  };

  std::vector<Array> operator()(const std::vector<Array>& inputs) const;
  Profile profile(const std::vector<Array>& inputs) const;

 private:
  friend GraphKernel compile(const Graph& graph, const Machine& machine, const Weights& weights);

  std::shared_ptr<const graph::Runner> runner_;
  std::vector<Array> weights_;
};

/// For the host or an emulated mesh. It keeps views of the weights, and never tunes.
GraphKernel compile(const Graph& graph, const Machine& machine = Machine("host"),
                    const Weights& weights = {});

// `sizes` are by symbol. One that is left out has the size that the graph was captured with.

/// The emulator's report, without data.
GraphReport emulate(const Graph& graph, const Machine& machine, const Sizes& sizes = {});

/// The steps once they are fused.
std::string lower(const Graph& graph, const Machine& machine, const Sizes& sizes = {});

/// Tunes each distinct kernel of the graph's plan for a mesh, and stores the results for `compile`.
GraphReport autotune(const Graph& graph, const Machine& machine, const Sizes& sizes = {},
                     const TuneOptions& options = {});

}  // namespace kintile
