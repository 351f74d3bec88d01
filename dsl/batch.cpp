#include "dsl/batch.h"

#include "dsl/nodes.h"

namespace kintile {
namespace {

Expr rewrite(const Expr& expr, const std::vector<Dim>& leading,
             const std::map<std::string, Tensor>& batched) {
  const ExprNode& node = expr.node();
  const auto* read = node.as<TensorRead>();
  std::vector<Expr> operands;
  if (read) operands.assign(leading.begin(), leading.end());
  for (const Expr& operand : node.operands) operands.push_back(rewrite(operand, leading, batched));
  if (read) return batched.at(read->tensor.name()).read(std::move(operands));
  return make_node(node.kind, std::move(operands), node.type);
}

}  // namespace

Algorithm with_leading_dims(const Algorithm& algorithm, const std::vector<Dim>& leading) {
  if (leading.empty()) return algorithm;
  const auto widened = [&](const Tensor& tensor) {
    std::vector<Dim> dims = leading;
    dims.insert(dims.end(), tensor.dims().begin(), tensor.dims().end());
    return dims;
  };
  std::map<std::string, Tensor> batched;
  std::vector<Input> inputs;
  for (const Input& input : algorithm.inputs()) {
    inputs.emplace_back(input.name(), widened(input), input.dtype());
    batched.emplace(input.name(), inputs.back());
  }
  std::map<std::string, Func> funcs;
  for (const Tensor& original : algorithm.data().funcs) {
    const Func func(original.name());
    const std::vector<Dim> dims = widened(original);
    func.define({dims.begin(), dims.end()}, rewrite(*original.node().body, leading, batched));
    batched.emplace(func.name(), func);
    funcs.emplace(func.name(), func);
  }
  std::vector<Func> outputs;
  for (const Func& output : algorithm.outputs()) outputs.push_back(funcs.at(output.name()));
  return {algorithm.name(), std::move(inputs), std::move(outputs), algorithm.data().size_rules};
}

}  // namespace kintile
