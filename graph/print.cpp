// A graph as text, with a line for each step.
#include "dsl/nodes.h"
#include "graph/data.h"
#include "support/text.h"

namespace kintile {
namespace graph {
namespace {

std::string size_text(int64_t size) { return std::to_string(size); }

std::string size_text(const Expr& size) {
  const auto* symbol = size.node().as<DimSize>();
  return symbol ? symbol->dim.name() : kintile::to_string(size);
}

template <typename Size>
std::string steps_text(const StepsOf<Size>& graph, const std::string& indent) {
  const auto sizes = [](const std::vector<Size>& shape) {
    return join_as(shape, [](const Size& size) { return size_text(size); });
  };
  const auto view_text = [&](const ViewOf<Size>& view) {
    return fmt::format("{}[{}]", graph.buffers[view.buffer].name, sizes(view.shape));
  };
  std::string text;
  for (const int at : arguments_of(graph)) {
    const BufferOf<Size>& buffer = graph.buffers[at];
    text +=
        fmt::format("{}{} {}[{}] {}\n", indent, buffer.origin == Origin::Input ? "input" : "weight",
                    buffer.name, sizes(buffer.shape), kintile::to_string(buffer.type));
  }
  for (const StepOf<Size>& step : graph.steps) {
    text +=
        fmt::format("{}{} = {}({}){}\n", indent, join_as(step.outputs, view_text),
                    name_of(step.work), join_as(step.inputs, view_text),
                    std::holds_alternative<OpaqueCall>(step.work) ? "  [in the framework]" : "");
    if (const auto* loop = std::get_if<WhileLoop>(&step.work)) {
      text += fmt::format("{0}  test:\n{1}{0}  body:\n{2}", indent,
                          steps_text(loop->test.data(), indent + "    "),
                          steps_text(loop->body.data(), indent + "    "));
    }
  }
  return text + fmt::format("{}return {}\n", indent, join_as(graph.results, view_text));
}

}  // namespace

std::string to_string(const SizedGraph& graph) {
  return fmt::format("{}: {} steps\n{}", graph.name, graph.steps.size(), steps_text(graph, "  "));
}

}  // namespace graph

std::string to_string(const Graph& graph) {
  const GraphData& data = graph.data();
  std::string text = fmt::format("{}: {} steps\n", data.name, data.steps.size());
  for (const auto& [symbol, size] : data.usual_sizes)
    text += fmt::format("  symbol {}, captured as {}\n", symbol, size);
  for (const Expr& requirement : data.requirements)
    text += fmt::format("  needs {}\n", to_string(requirement));
  return text + graph::steps_text(data, "  ");
}

}  // namespace kintile
