#include "dsl/arrays.h"
#include "graph/passes/facts.h"
#include "graph/passes/passes.h"

namespace kintile::graph {
namespace {

/// For each axis of the view, the axis of `whole` that it runs along; kNone if it does not move.
/// Empty unless the view is `whole` with its axes in another order.
std::optional<std::vector<int>> axes_in(const View& whole, const View& view) {
  if (view.offset != whole.offset) return {};
  std::vector<int> axes(view.shape.size(), kNone);
  for (size_t axis = 0; axis < axes.size(); ++axis) {
    if (view.shape[axis] == 1 || view.strides[axis] == 0) continue;
    for (int other = 0; other < std::ssize(whole.shape); ++other) {
      if (whole.shape[other] == view.shape[axis] && whole.strides[other] == view.strides[axis])
        axes[axis] = other;
    }
    if (axes[axis] == kNone) return {};
  }
  return axes;
}

/// How often a product's rows, columns or depth go on in an axis that is not next in memory.
int breaks_in(const Step& step, const Facts& facts, int place, const Shape& strides) {
  const int side = facts.inputs[place].side;
  if (facts.kind != Facts::Kind::Product || side == kNone || facts.inputs[place].is_indexed)
    return 0;
  const std::vector<Dim>& dims = step.algorithm()->inputs()[place].dims();
  const Shape& shape = step.inputs[place].shape;
  int breaks = 0;
  for (const std::set<std::string>* group : {&facts.summed_dims, &facts.own_dims[side]}) {
    int outer = kNone;
    for (int axis = 0; axis < std::ssize(dims); ++axis) {
      if (shape[axis] == 1 || !group->contains(dims[axis].name())) continue;
      breaks += static_cast<int>(outer != kNone && strides[outer] != strides[axis] * shape[axis]);
      outer = axis;
    }
  }
  return breaks;
}

Shape strides_along(const std::vector<int>& axes, const Shape& strides) {
  Shape own;
  for (const int axis : axes) own.push_back(axis == kNone ? 0 : strides[axis]);
  return own;
}

void choose_layout(SizedGraph& graph, const Survey& survey, int buffer) {
  const Access writer = survey.writers[buffer][0];
  View& whole = graph.steps[writer.step].outputs[writer.place];
  if (survey.steps[writer.step].kind == Facts::Kind::Sealed || whole.offset != 0 ||
      element_count(whole.shape) != element_count(graph.buffers[buffer].shape))
    return;
  const std::vector<Access>& readers = survey.readers[buffer];
  std::vector<std::vector<int>> orders;
  for (const auto& [step, place] : readers) {
    const std::optional<std::vector<int>> axes = axes_in(whole, graph.steps[step].inputs[place]);
    if (!axes) return;
    orders.push_back(*axes);
  }
  const auto breaks_under = [&](const Shape& strides) {
    int breaks = 0;
    for (size_t at = 0; at < readers.size(); ++at) {
      const auto [step, place] = readers[at];
      breaks += breaks_in(graph.steps[step], survey.steps[step], place,
                          strides_along(orders[at], strides));
    }
    return breaks;
  };
  // Each reader proposes the order in which it names the axes.
  for (const std::vector<int>& order : orders) {
    Shape strides(whole.shape.size());
    int64_t next = 1;
    for (size_t axis = order.size(); axis-- > 0;) {
      if (order[axis] == kNone || strides[order[axis]] != 0) continue;
      strides[order[axis]] = next;
      next *= whole.shape[order[axis]];
    }
    if (next == element_count(whole.shape) && breaks_under(strides) < breaks_under(whole.strides))
      whole.strides = strides;
  }
  for (size_t at = 0; at < readers.size(); ++at)
    graph.steps[readers[at].step].inputs[readers[at].place].strides =
        strides_along(orders[at], whole.strides);
}

}  // namespace

void choose_layouts(SizedGraph& graph) {
  const Survey survey(graph);
  for (int buffer = 0; buffer < std::ssize(graph.buffers); ++buffer) {
    if (survey.writers[buffer].size() == 1 && !survey.is_result[buffer])
      choose_layout(graph, survey, buffer);
  }
}

}  // namespace kintile::graph
