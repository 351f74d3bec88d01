#include "graph/data.h"

#include <set>

#include "dsl/arrays.h"
#include "dsl/nodes.h"
#include "dsl/signature.h"
#include "graph/verify.h"
#include "support/limits.h"
#include "support/text.h"

namespace kintile {
namespace graph {
namespace {

Shape evaluated(const std::vector<Expr>& formulas, const Sizes& sizes) {
  Shape values;
  for (const Expr& formula : formulas) values.push_back(evaluate_size(formula, sizes));
  return values;
}

std::vector<View> evaluated(const std::vector<ViewOf<Expr>>& views, const Sizes& sizes) {
  std::vector<View> sized;
  sized.reserve(views.size());
  for (const auto& [buffer, offset, shape, strides] : views)
    sized.push_back(
        {buffer, evaluate_size(offset, sizes), evaluated(shape, sizes), evaluated(strides, sizes)});
  return sized;
}

Sizes completed(const GraphData& data, Sizes sizes) {
  for (const auto& [name, size] : sizes) {
    if (!data.usual_sizes.contains(name)) {
      fail<ValueError>("{} has no symbol '{}'; its symbols are: {}", data.name, name,
                       data.symbols.empty() ? "none" : join(dim_names(data.symbols)));
    }
    if (size < 0 || size > kMaxDimSize)
      fail<ValueError>("{}: '{}' is {}; a size must be from 0 to 2^40", data.name, name, size);
  }
  sizes.insert(data.usual_sizes.begin(), data.usual_sizes.end());
  for (const Expr& requirement : data.requirements) {
    if (evaluate_size(requirement, sizes) != 0) continue;
    const auto entry = [](const auto& size) {
      return fmt::format("{}={}", size.first, size.second);
    };
    fail<ValueError>("{} needs {}, but the sizes are {}", data.name,
                     kintile::to_string(requirement), join_as(sizes, entry));
  }
  return sizes;
}

Algorithm copy_algorithm(DType type, size_t rank) {
  std::vector<Dim> dims;
  dims.reserve(rank);
  for (size_t axis = 0; axis < rank; ++axis) dims.emplace_back(fmt::format("d{}", axis));
  const std::vector<Expr> indices(dims.begin(), dims.end());
  const Input source("x", dims, type);
  const Func result("result");
  result.define(indices, cast(type, source.read(indices)));
  return {"copy", {source}, {result}};
}

bool is_whole(const SizedGraph& graph, const View& view) {
  return is_row_major(view.shape, view.strides) && view.offset == 0 &&
         element_count(view.shape) == element_count(graph.buffers[view.buffer].shape);
}

void give_results_buffers(SizedGraph& graph) {
  std::set<int> taken;
  for (View& result : graph.results) {
    const DType type = graph.buffers[result.buffer].type;
    if (graph.buffers[result.buffer].origin == Origin::Computed && is_whole(graph, result) &&
        taken.insert(result.buffer).second)
      continue;
    const View own = whole_view(static_cast<int>(graph.buffers.size()), result.shape);
    graph.buffers.push_back({fmt::format("result{}", &result - graph.results.data()),
                             Origin::Computed, type, own.shape});
    graph.steps.push_back({copy_algorithm(type, own.shape.size()), {result}, {own}});
    result = own;
  }
}

std::vector<Graph::Argument> arguments_from(const GraphData& data, Origin origin) {
  std::vector<Graph::Argument> found;
  for (const BufferOf<Expr>& buffer : data.buffers) {
    if (buffer.origin == origin)
      found.push_back({buffer.name, buffer.type, evaluated(buffer.shape, data.usual_sizes)});
  }
  return found;
}

}  // namespace

std::string name_of(const decltype(Step::work)& work) {
  return std::visit(Overloaded{[](const Algorithm& algorithm) { return algorithm.name(); },
                               [](const OpaqueCall& call) { return call.name; },
                               [](const WhileLoop&) { return std::string("while"); },
                               [](Bitcast) { return std::string("bitcast"); }},
                    work);
}

std::vector<Array> stand_ins(const SizedGraph& graph, const std::vector<View>& views) {
  static double nothing;
  std::vector<Array> arrays;
  arrays.reserve(views.size());
  for (const View& view : views)
    arrays.emplace_back(&nothing, graph.buffers[view.buffer].type, view.shape, view.strides);
  return arrays;
}

bool is_row_major(const Shape& shape, const Shape& strides) {
  const Shape dense = row_major_strides(shape);
  for (size_t axis = 0; axis < dense.size(); ++axis) {
    if (shape[axis] > 1 && strides[axis] != dense[axis]) return false;
  }
  return true;
}

View whole_view(int buffer, const Shape& shape) {
  return {buffer, 0, shape, row_major_strides(shape)};
}

SizedGraph with_sizes(const GraphData& data, const Sizes& given) {
  const Sizes sizes = completed(data, given);
  SizedGraph graph{.name = data.name, .results = evaluated(data.results, sizes)};
  for (const auto& [name, origin, type, shape, stays, values] : data.buffers)
    graph.buffers.push_back({name, origin, type, evaluated(shape, sizes), stays, values});
  for (const auto& [work, inputs, outputs] : data.steps)
    graph.steps.push_back({work, evaluated(inputs, sizes), evaluated(outputs, sizes)});
  verify(graph);
  give_results_buffers(graph);
  return graph;
}

Sizes sizes_of_arguments(const GraphData& data, const std::vector<Array>& arguments) {
  const std::vector<int> buffers = arguments_of(data);
  if (buffers.size() != arguments.size()) {
    const auto weights = std::ranges::count(data.buffers, Origin::Weight, &BufferOf<Expr>::origin);
    fail<TypeError>("{} takes {} inputs, but was given {}", data.name,
                    std::ssize(buffers) - weights, std::ssize(arguments) - weights);
  }
  Sizes sizes;
  for (size_t at = 0; at < buffers.size() && !data.symbols.empty(); ++at) {
    const std::vector<Expr>& shape = data.buffers[buffers[at]].shape;
    for (size_t axis = 0; axis < std::min(shape.size(), arguments[at].shape().size()); ++axis) {
      if (const auto* symbol = shape[axis].node().as<DimSize>())
        sizes.emplace(symbol->dim.name(), arguments[at].shape()[axis]);
    }
  }
  sizes.insert(data.usual_sizes.begin(), data.usual_sizes.end());
  for (size_t at = 0; at < buffers.size(); ++at) {
    const BufferOf<Expr>& buffer = data.buffers[buffers[at]];
    const char* kind = buffer.origin == Origin::Weight ? "weight" : "input";
    if (arguments[at].dtype() != buffer.type) {
      fail<TypeError>("{}: {} '{}' is {}, but the graph was made for {}", data.name, kind,
                      buffer.name, to_string(arguments[at].dtype()), to_string(buffer.type));
    }
    if (const Shape shape = evaluated(buffer.shape, sizes); arguments[at].shape() != shape) {
      fail<ValueError>("{}: {} '{}' has shape {}, but the graph needs {}", data.name, kind,
                       buffer.name, shape_text(arguments[at].shape()), shape_text(shape));
    }
  }
  return sizes;
}

Graph make_graph(GraphData data) {
  check_name("a graph", data.name);
  if (data.steps.size() > kMaxGraphSteps)
    fail<ValueError>("{} has more than the limit of {} steps", data.name, kMaxGraphSteps);
  std::set<std::string> bound;
  for (const BufferOf<Expr>& buffer : data.buffers) {
    for (const Expr& size : buffer.shape) {
      if (const auto* symbol = size.node().as<DimSize>(); symbol && buffer.origin == Origin::Input)
        bound.insert(symbol->dim.name());
    }
  }
  for (const Dim& symbol : data.symbols) {
    if (!bound.contains(symbol.name()))
      fail<ValueError>("{}: the symbol '{}' is not the size of any input's axis", data.name,
                       symbol.name());
  }
  with_sizes(data, data.usual_sizes);
  return Graph(std::make_shared<const GraphData>(std::move(data)));
}

}  // namespace graph

const std::string& Graph::name() const { return data_->name; }

std::vector<Graph::Argument> Graph::inputs() const {
  return graph::arguments_from(*data_, graph::Origin::Input);
}

std::vector<Graph::Argument> Graph::weights() const {
  return graph::arguments_from(*data_, graph::Origin::Weight);
}

}  // namespace kintile
