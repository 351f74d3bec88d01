#include "compiler/fuse/mask_data.h"

namespace kintile {
namespace {

/// The Funcs that a formula reads, at any depth.
void add_funcs(const Expr& formula, std::map<std::string, Tensor>& funcs) {
  for_each_node(formula, [&](const ExprNode& node) {
    const auto* read = node.as<TensorRead>();
    if (read && read->tensor.node().body && funcs.emplace(read->tensor.name(), read->tensor).second)
      add_funcs(*read->tensor.node().body, funcs);
  });
}

bool has_floats(const Expr& formula) {
  return has_node(formula, [](const ExprNode& node) { return is_float(node.type); });
}

bool is_mask(const ExprNode& node) {
  return node.is(Op::Select) && is_float(node.type) &&
         (node.operands[1].node().as<Constant>() || node.operands[2].node().as<Constant>());
}

}  // namespace

void store_mask_data(Expansion& expansion) {
  const Algorithm& algorithm = expansion.problem.algorithm;
  std::map<std::string, Tensor> funcs;
  for (const Tensor& func : algorithm.data().funcs) {
    for_each_node(*func.node().body, [&](const ExprNode& node) {
      if (is_mask(node)) add_funcs(node.operands[0], funcs);
    });
  }
  double largest = 0;
  for (const Input& input : algorithm.inputs())
    largest = std::max(largest, expansion.elements(input.dims()));
  const auto is_sweep = [](const ExprNode& node) {
    return node.as<Reduction>() || node.as<Scan>();
  };
  for (const auto& [name, func] : funcs) {
    const Expr& body = *func.node().body;
    // A float, such as a row's maximum, is better left to an online reduction.
    if (has_node(body, is_sweep) && !has_floats(body) && expansion.elements(func.dims()) < largest)
      expansion.stored.emplace(name, "a mask reads it");
  }
}

}  // namespace kintile
