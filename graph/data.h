// A graph as data. As it is stored, its sizes are formulas; the passes take it at given sizes.
#pragma once

#include <kintile/errors.h>
#include <kintile/graph.h>

#include <variant>

#include "compiler/ir/box.h"
#include "support/text.h"

namespace kintile {
namespace graph {

/// Elements of a buffer, at `offset` plus each index times its stride. Slices, transposes,
/// broadcasts and most reshapes are only views.
template <typename Size>
struct ViewOf {
  int buffer;
  Size offset;
  std::vector<Size> shape;
  std::vector<Size> strides;
};

enum class Origin : uint8_t { Input, Weight, Constant, Computed };

/// Dense and row-major. Several steps may write one, but none after it has been read.
template <typename Size>
struct BufferOf {
  std::string name;
  Origin origin;
  DType type;
  std::vector<Size> shape;
  /// It is the same from call to call, as a weight is, so a mesh may keep it in SRAM.
  bool stays = false;
  std::optional<Array> values{};  ///< Of a constant.
};

/// What only the framework can run.
struct OpaqueCall {
  std::string name;
  std::string arguments;  ///< JSON that the front end wrote, and reads.
};

/// Both graphs take all the step's inputs. While `test` gives true, the results of `body` take the
/// place of the first of those.
struct WhileLoop {
  Graph test;
  Graph body;
};

/// The bytes of one dense view, as those of another type. On a mesh that would be no work at all.
struct Bitcast {};

template <typename Size>
struct StepOf {
  std::variant<Algorithm, OpaqueCall, WhileLoop, Bitcast> work;
  std::vector<ViewOf<Size>> inputs;
  std::vector<ViewOf<Size>> outputs;

  const Algorithm* algorithm() const { return std::get_if<Algorithm>(&work); }
};

template <typename Size>
struct StepsOf {
  std::string name;
  std::vector<BufferOf<Size>> buffers;
  std::vector<StepOf<Size>> steps;
  std::vector<ViewOf<Size>> results;
};

using View = ViewOf<int64_t>;
using SizedBuffer = BufferOf<int64_t>;
using Step = StepOf<int64_t>;
using SizedGraph = StepsOf<int64_t>;

/// The buffers that a call passes: the inputs, and then the weights.
template <typename Size>
std::vector<int> arguments_of(const StepsOf<Size>& graph) {
  std::vector<int> found;
  for (const Origin origin : {Origin::Input, Origin::Weight}) {
    for (int at = 0; at < std::ssize(graph.buffers); ++at) {
      if (graph.buffers[at].origin == origin) found.push_back(at);
    }
  }
  return found;
}

std::string name_of(const decltype(Step::work)& work);

/// Arrays with the views' types and shapes, whose elements must not be read.
std::vector<Array> stand_ins(const SizedGraph& graph, const std::vector<View>& views);

/// An axis of one element may have any stride.
bool is_row_major(const Shape& shape, const Shape& strides);

/// All of a buffer, under a shape of as many elements.
View whole_view(int buffer, const Shape& shape);

/// The graph at these sizes. Each result is then the whole of a buffer of its own. Throws
/// ValueError if the sizes are not allowed, or if a step does not match its views.
SizedGraph with_sizes(const GraphData& data, const Sizes& sizes);

/// From the shapes of a call's arguments, whose number and types it checks too.
Sizes sizes_of_arguments(const GraphData& data, const std::vector<Array>& arguments);

/// Checks the graph at its usual sizes.
Graph make_graph(GraphData data);

std::string to_string(const SizedGraph& graph);

}  // namespace graph

struct GraphData : graph::StepsOf<Expr> {
  /// Each is the whole size of some input's axis.
  std::vector<Dim> symbols;
  Sizes usual_sizes;
  std::vector<Expr> requirements;
  /// JSON in which a front end keeps how arguments and results are nested.
  std::string convention = "null";
};

}  // namespace kintile
