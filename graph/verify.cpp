#include "graph/verify.h"

#include "dsl/arrays.h"
#include "dsl/nodes.h"
#include "dsl/signature.h"
#include "support/limits.h"
#include "support/text.h"

namespace kintile::graph {
namespace {

using Typed = std::vector<std::pair<DType, Shape>>;

std::string text_of(const Typed& values) {
  return "(" +
         join_as(values,
                 [](const auto& value) {
                   return fmt::format("{}{}", to_string(value.first), shape_text(value.second));
                 }) +
         ")";
}

void require_equal(std::string_view what, const Typed& found, const Typed& wanted) {
  if (found != wanted)
    fail<ValueError>("{} are {}, but must be {}", what, text_of(found), text_of(wanted));
}

Typed types_of(const SizedGraph& graph, const std::vector<View>& views) {
  Typed types;
  for (const View& view : views) types.emplace_back(graph.buffers[view.buffer].type, view.shape);
  return types;
}

class Verifier {
 public:
  explicit Verifier(const SizedGraph& graph)
      : graph_(graph), written_(graph.buffers.size()), is_read_(graph.buffers.size()) {}

  void check(const Step& step) {
    for (const View& view : step.inputs) read(view);
    for (const View& view : step.outputs) write(view);
    if (const Algorithm* algorithm = step.algorithm()) check_kernel(*algorithm, step);
    if (const auto* loop = std::get_if<WhileLoop>(&step.work)) check_loop(*loop, step);
    if (std::holds_alternative<Bitcast>(step.work)) check_bitcast(step);
  }

  void read(const View& view) {
    const SizedBuffer& buffer = buffer_of(view);
    is_read_[view.buffer] = true;
    // Counting cannot prove that every element is written, but it catches a missing step.
    const bool is_plain = !may_overlap_itself(stand_ins(graph_, {view})[0]);
    const int64_t needed = std::min(element_count(view.shape), is_plain ? kMaxElements : 1);
    if (buffer.origin == Origin::Computed && written_[view.buffer] < needed)
      fail<ValueError>("'{}' is read before it is written", buffer.name);
  }

 private:
  const SizedBuffer& buffer_of(const View& view) const {
    const SizedBuffer& buffer = graph_.buffers.at(view.buffer);
    if (view.shape.size() != view.strides.size() || view.shape.size() > kMaxRank) {
      fail<ValueError>("a view of '{}' needs a stride for each of its axes, which are at most {}",
                       buffer.name, kMaxRank);
    }
    __int128 low = view.offset;
    __int128 high = view.offset;
    if (element_count(view.shape) == 0) return buffer;
    for (size_t axis = 0; axis < view.shape.size(); ++axis)
      (view.strides[axis] < 0 ? low : high) += __int128{view.shape[axis] - 1} * view.strides[axis];
    if (low < 0 || high >= element_count(buffer.shape)) {
      fail<ValueError>("a view of shape {} and strides {} at {} reaches outside '{}' {}",
                       shape_text(view.shape), shape_text(view.strides), view.offset, buffer.name,
                       shape_text(buffer.shape));
    }
    return buffer;
  }

  void write(const View& view) {
    const SizedBuffer& buffer = buffer_of(view);
    if (buffer.origin != Origin::Computed)
      fail<ValueError>("it writes '{}', which is not a computed buffer", buffer.name);
    if (is_read_[view.buffer]) fail<ValueError>("it writes '{}' after a read", buffer.name);
    if (may_overlap_itself(stand_ins(graph_, {view})[0]))
      fail<ValueError>("it writes some elements of '{}' twice", buffer.name);
    written_[view.buffer] =
        std::min(written_[view.buffer] + element_count(view.shape), kMaxElements);
  }

  void check_kernel(const Algorithm& algorithm, const Step& step) const {
    const std::vector<Array> inputs = stand_ins(graph_, step.inputs);
    const Sizes sizes = sizes_of_call(algorithm, inputs);
    const DType floats = float_type_of_call(algorithm, inputs);
    if (!algorithm.params().empty()) fail<ValueError>("an algorithm in a graph can have no param");
    Typed wanted;
    for (const Func& output : algorithm.outputs())
      wanted.emplace_back(stored_type(output, floats), shape_of(output, sizes));
    require_equal("its outputs", types_of(graph_, step.outputs), wanted);
  }

  void check_bitcast(const Step& step) const {
    const auto bytes = [&](const std::vector<View>& views) -> int64_t {
      if (views.size() != 1 || views[0].strides != Shape{1}) return kNone;
      const DType type = graph_.buffers[views[0].buffer].type;
      return type == DType::Bool ? kNone : views[0].shape[0] * element_bytes(type);
    };
    if (bytes(step.inputs) == kNone || bytes(step.inputs) != bytes(step.outputs))
      fail<ValueError>("it needs one dense row of numbers on each side, with as many bytes");
  }

  void check_loop(const WhileLoop& loop, const Step& step) const {
    const Typed inputs = types_of(graph_, step.inputs);
    Typed carried = inputs;
    carried.resize(std::min(carried.size(), step.outputs.size()));
    require_equal("its outputs", types_of(graph_, step.outputs), carried);
    for (const Graph* part : {&loop.test, &loop.body}) {
      if (!part->weights().empty() || !part->data().symbols.empty())
        fail<ValueError>("the parts of a loop can have no weights or symbols of their own");
      Typed taken;
      for (const Graph::Argument& input : part->inputs())
        taken.emplace_back(input.dtype, input.shape);
      require_equal("the inputs of its parts", taken, inputs);
      const SizedGraph sized = with_sizes(part->data(), {});
      require_equal(part == &loop.test ? "the results of its test" : "the results of its body",
                    types_of(sized, sized.results),
                    part == &loop.test ? Typed{{DType::Bool, {}}} : carried);
    }
  }

  const SizedGraph& graph_;
  std::vector<int64_t> written_;  ///< By buffer: elements, counting any that are written twice.
  std::vector<bool> is_read_;
};

}  // namespace

void verify(const SizedGraph& graph) {
  Verifier verifier(graph);
  size_t at = 0;
  try {
    for (; at < graph.steps.size(); ++at) verifier.check(graph.steps[at]);
    for (const View& result : graph.results) verifier.read(result);
  } catch (const Error& error) {
    fail<ValueError>("{}: {}: {}", graph.name,
                     at < graph.steps.size()
                         ? fmt::format("step {}, {}", at, name_of(graph.steps[at].work))
                         : "its results",
                     error.what());
  }
}

}  // namespace kintile::graph
