#include "graph/passes/facts.h"

#include "dsl/rewrite.h"
#include "dsl/signature.h"

namespace kintile::graph {
namespace {

/// A kernel's dims may be cut in two a few times, and a Func's rank is limited.
constexpr size_t kMostAxes = 8;

bool is_copy(const Expr& expr, const Sizes& sizes) {
  const ExprNode& node = expr.node();
  if (node.is(Op::Cast)) return is_copy(node.operands[0], sizes);
  const auto* read = node.as<TensorRead>();
  return read && is_plain_read(node, sizes) &&
         (read->tensor.node().is_input || is_copy(*read->tensor.node().body, sizes));
}

class Reader {
 public:
  Reader(const Algorithm& algorithm, Facts& facts) : algorithm_(algorithm), facts_(facts) {}

  bool is_sealed = false;
  bool reduces = false;

  void note(const ExprNode& node) {
    ++facts_.node_count;
    is_sealed |= node.as<Scan>() || node.as<Selection>();
    if (const auto* read = node.as<TensorRead>()) {
      const int input = input_of(algorithm_, read->tensor);
      const bool is_plain = is_plain_read(node, facts_.sizes);
      is_sealed |= input == kNone && !is_plain;
      if (input == kNone) return;
      facts_.inputs[input].is_read = true;
      facts_.inputs[input].is_indexed |= !is_plain;
    }
    if (node.is(Op::Equal) || node.is(Op::NotEqual)) {
      facts_.tests_equality |= is_float(promoted_type(Op::Equal, node.operands)) &&
                               std::ranges::all_of(node.operands, reads_data);
    }
    if (const auto* reduction = node.as<Reduction>()) {
      reduces = true;
      facts_.finds_extreme |= reduction->op != Op::Add;
      if (reduction->op == Op::Add && node.operands[0].node().is(Op::Mul)) note_product(node);
    }
  }

 private:
  void note_product(const ExprNode& sum) {
    const std::vector<Expr>& sides = sum.operands[0].node().operands;
    const std::vector<Dim>& summed = sum.as<Reduction>()->dims;
    if (!std::ranges::all_of(sides, reads_data)) return;
    const auto size = [&](const Dim& dim) {
      return static_cast<double>(facts_.sizes.at(dim.name()));
    };
    std::array<double, 2> own{1, 1};
    std::array<std::set<std::string>, 2> own_dims;
    double batch = 1;
    for (const int side : {0, 1}) {
      for (const Dim& dim : free_dims(sides[side])) {
        if (has_dim(summed, dim)) continue;
        if (uses_dim(sides[1 - side], dim)) {
          batch *= side == 0 ? size(dim) : 1;
        } else {
          own[side] *= size(dim);
          own_dims[side].insert(dim.name());
        }
      }
    }
    if (own[0] * own[1] == 1) return;
    facts_.products.insert(&sum);
    facts_.own = own;
    facts_.own_dims = own_dims;
    facts_.batch = batch;
    facts_.depth = 1;
    for (const Dim& dim : summed) {
      facts_.depth *= size(dim);
      facts_.summed_dims.insert(dim.name());
    }
    for (const int side : {0, 1}) {
      for_each_node(sides[side], [&](const ExprNode& node) {
        const auto* read = node.as<TensorRead>();
        const int input = read ? input_of(algorithm_, read->tensor) : kNone;
        if (input == kNone) return;
        facts_.inputs[input].side = side;
        if (own[side] == 1) facts_.vector_reads.insert(&node);
      });
    }
  }

  const Algorithm& algorithm_;
  Facts& facts_;
};

Facts facts_of(const SizedGraph& graph, const Step& step) {
  Facts facts;
  const Algorithm* algorithm = step.algorithm();
  facts.inputs.resize(step.inputs.size(), {.is_read = !algorithm});
  if (!algorithm) return facts;
  facts.sizes = sizes_of_call(*algorithm, stand_ins(graph, step.inputs));
  Reader reader(*algorithm, facts);
  for (const Tensor& func : algorithm->data().funcs)
    for_each_node(*func.node().body, [&](const ExprNode& node) { reader.note(node); });
  const auto is_long = [](int64_t size) { return size > 1; };
  const auto is_empty = [](const auto& size) { return size.second == 0; };
  if (reader.is_sealed || step.outputs.size() > 1 || std::ranges::any_of(facts.sizes, is_empty) ||
      std::cmp_greater(std::ranges::count_if(step.outputs[0].shape, is_long), kMostAxes))
    return facts;
  using enum Facts::Kind;
  facts.kind = facts.products.size() > 1 ? Compound
               : !facts.products.empty() ? Product
               : reader.reduces          ? Reduction
                                         : Map;
  facts.is_copy = is_copy(*algorithm->outputs()[0].node().body, facts.sizes);
  return facts;
}

}  // namespace

bool is_plain_read(const ExprNode& read, const Sizes& sizes) {
  const auto matches = [&](const Expr& index, const Dim& axis) {
    const auto* plain = index.node().as<DimIndex>();
    return plain && sizes.at(plain->dim.name()) == sizes.at(axis.name());
  };
  return std::ranges::equal(read.operands, read.as<TensorRead>()->tensor.dims(), matches);
}

int input_of(const Algorithm& algorithm, const Tensor& tensor) {
  const std::vector<Input>& inputs = algorithm.inputs();
  const auto found = std::ranges::find(inputs, tensor.name(), &Input::name);
  return found == inputs.end() ? kNone : static_cast<int>(found - inputs.begin());
}

Survey::Survey(const SizedGraph& graph)
    : readers(graph.buffers.size()),
      writers(graph.buffers.size()),
      is_result(graph.buffers.size()) {
  for (int at = 0; at < std::ssize(graph.steps); ++at) {
    const Step& step = graph.steps[at];
    const Facts& facts = steps.emplace_back(facts_of(graph, step));
    for (int place = 0; place < std::ssize(step.inputs); ++place) {
      if (facts.inputs[place].is_read) readers[step.inputs[place].buffer].push_back({at, place});
    }
    for (int place = 0; place < std::ssize(step.outputs); ++place)
      writers[step.outputs[place].buffer].push_back({at, place});
  }
  for (const View& result : graph.results) is_result[result.buffer] = true;
}

}  // namespace kintile::graph
