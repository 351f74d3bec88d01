#include "dsl/rewrite.h"

#include <span>

#include "dsl/serialize.h"
#include "support/limits.h"
#include "support/text.h"

namespace kintile {
namespace {

void collect_factors(const Expr& expr, Product& factors) {
  const ExprNode& node = expr.node();
  const auto* map = node.as<Elementwise>();
  if (!map || !is_float(node.type) || (map->op != Op::Mul && map->op != Op::Div)) {
    factors.emplace_back(expr, false);
    return;
  }
  collect_factors(node.operands[0], factors);
  if (map->op == Op::Mul) return collect_factors(node.operands[1], factors);
  factors.emplace_back(node.operands[1], true);
}

class TensorReplacer {
 public:
  explicit TensorReplacer(const std::map<std::string, Tensor>& replacements)
      : replacements_(replacements) {}

  Func copy_of(const Tensor& func) {
    if (const auto known = copies_.find(func.name()); known != copies_.end()) return known->second;
    const Func copy(func.name());
    copy.define(indices_of(func.dims()), rewrite(*func.node().body));
    return copies_.emplace(func.name(), copy).first->second;
  }

 private:
  Expr rewrite(const Expr& expr) {
    const ExprNode& node = expr.node();
    std::vector<Expr> operands;
    for (const Expr& operand : node.operands) operands.push_back(rewrite(operand));
    const auto* read = node.as<TensorRead>();
    if (!read)
      return operands.empty() ? expr : make_node(node.kind, std::move(operands), node.type);
    if (const auto found = replacements_.find(read->tensor.name()); found != replacements_.end())
      return found->second.read(std::move(operands));
    return (read->tensor.node().is_input ? read->tensor : copy_of(read->tensor))
        .read(std::move(operands));
  }

  const std::map<std::string, Tensor>& replacements_;
  std::map<std::string, Func> copies_;
};

}  // namespace

bool has_dim(const std::vector<Dim>& dims, const Dim& dim) {
  return std::ranges::count(dims, dim.name(), &Dim::name) > 0;
}

std::vector<Dim> free_dims(const Expr& expr) {
  const ExprNode& node = expr.node();
  if (const auto* index = node.as<DimIndex>()) return {index->dim};
  std::vector<Dim> dims;
  for (const Expr& operand : node.operands) {
    for (const Dim& dim : free_dims(operand)) {
      const bool is_bound = node.as<Reduction>() && has_dim(node.as<Reduction>()->dims, dim);
      if (!is_bound && !has_dim(dims, dim)) dims.push_back(dim);
    }
  }
  return dims;
}

bool uses_dim(const Expr& expr, const Dim& dim) { return has_dim(free_dims(expr), dim); }

std::vector<Expr> indices_of(const std::vector<Dim>& dims) { return {dims.begin(), dims.end()}; }

Expr substituted(const Expr& expr, const std::map<std::string, Expr>& indices) {
  const ExprNode& node = expr.node();
  if (const auto* index = node.as<DimIndex>()) {
    const auto found = indices.find(index->dim.name());
    return found == indices.end() ? expr : found->second;
  }
  std::vector<Expr> operands;
  for (const Expr& operand : node.operands) operands.push_back(substituted(operand, indices));
  return operands.empty() ? expr : make_node(node.kind, std::move(operands), node.type);
}

Product factors_of(const Expr& product) {
  Product factors;
  collect_factors(product, factors);
  return factors;
}

Expr product_of(const Product& factors) {
  const bool has_first =
      !factors.empty() && !factors[0].second && is_float(factors[0].first.node().type);
  Expr product = has_first ? factors[0].first : Expr(1.0);
  for (const auto& [factor, divides] : std::span(factors).subspan(has_first ? 1 : 0))
    product = divides ? product / factor : product * factor;
  return product;
}

std::vector<Func> with_tensors(const std::vector<Func>& funcs,
                               const std::map<std::string, Tensor>& replacements) {
  TensorReplacer replacer(replacements);
  std::vector<Func> copies;
  copies.reserve(funcs.size());
  for (const Func& func : funcs) copies.push_back(replacer.copy_of(func));
  return copies;
}

Algorithm with_input_defined(const Algorithm& algorithm, const std::string& input, const Func& func,
                             const std::vector<Input>& its_inputs) {
  std::vector<Input> inputs = algorithm.inputs();
  std::erase_if(inputs, [&](const Input& other) { return other.name() == input; });
  inputs.insert(inputs.end(), its_inputs.begin(), its_inputs.end());
  return {algorithm.name(), inputs, with_tensors(algorithm.outputs(), {{input, func}}),
          algorithm.data().size_rules};
}

bool may_protect(const Expr& guard, const Expr& expr) {
  const std::vector<Dim> tested = free_dims(guard);
  bool is_on_indices = !tested.empty();
  for_each_node(guard, [&](const ExprNode& node) {
    is_on_indices &= !node.as<TensorRead>() && !node.as<ParamValue>();
  });
  bool protects = false;
  for_each_node(expr, [&](const ExprNode& node) {
    for (const Expr& index : node.as<TensorRead>() ? node.operands : std::vector<Expr>()) {
      const auto is_used = [&](const Dim& dim) { return uses_dim(index, dim); };
      protects |= !index.node().as<DimIndex>() && (!is_on_indices || free_dims(index).empty() ||
                                                   std::ranges::any_of(tested, is_used));
    }
  });
  return protects;
}

NameSource::NameSource(const Algorithm& algorithm) {
  for (const Input& input : algorithm.inputs()) taken_.insert(input.name());
  for (const Tensor& func : algorithm.data().funcs) taken_.insert(func.name());
  for (const Dim& dim : algorithm.dims()) taken_.insert(dim.name());
}

std::string NameSource::fresh(const std::string& wanted) {
  constexpr size_t kRoomForNumber = 12;
  const std::string stem = wanted.size() + kRoomForNumber > kMaxNameBytes ? "long" : wanted;
  std::string name = stem;
  for (int copy = 2; !taken_.insert(name).second; ++copy) name = fmt::format("{}_{}", stem, copy);
  return name;
}

Dim NameSource::member_of(const Expr& size, const std::vector<Dim>& taken) {
  const std::string key = to_json(size).dump();
  for (auto [known, end] = members_.equal_range(key); known != end; ++known) {
    if (!has_dim(taken, known->second)) return known->second;
  }
  return members_.emplace(key, Dim(fresh("member"), size))->second;
}

Func NameSource::define(const std::string& wanted, const std::vector<Dim>& dims, const Expr& body) {
  Func func(fresh(wanted));
  func.define(indices_of(dims), body);
  return func;
}

}  // namespace kintile
