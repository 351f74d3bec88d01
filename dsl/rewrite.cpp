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
  const std::vector<Dim> bound = bound_dims(node);
  std::vector<Dim> dims;
  for (const Expr& operand : node.operands) {
    for (const Dim& dim : free_dims(operand)) {
      if (!has_dim(bound, dim) && !has_dim(dims, dim)) dims.push_back(dim);
    }
  }
  if (const Dim* own = own_dim(node); own && !has_dim(dims, *own)) dims.push_back(*own);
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
  for (const Dim& dim : bound_dims(node)) {
    if (!indices.contains(dim.name())) continue;
    std::map<std::string, Expr> others = indices;
    others.erase(dim.name());
    return substituted(expr, others);
  }
  std::vector<Expr> operands;
  for (const Expr& operand : node.operands) operands.push_back(substituted(operand, indices));
  return operands.empty() ? expr : make_node(node.kind, std::move(operands), node.type);
}

bool has_node(const Expr& expr, const std::function<bool(const ExprNode&)>& matches) {
  bool found = false;
  for_each_node(expr, [&](const ExprNode& node) { found |= matches(node); });
  return found;
}

std::optional<Expr> inlined(const Expr& read) {
  const auto* source = read.node().as<TensorRead>();
  if (!source || source->tensor.node().is_input) return {};
  const Expr& body = *source->tensor.node().body;
  const auto is_in_the_way = [&](const ExprNode& node) {
    return node.as<Scan>() || node.as<Selection>() ||
           std::ranges::any_of(bound_dims(node),
                               [&](const Dim& dim) { return uses_dim(read, dim); });
  };
  if (has_node(body, is_in_the_way)) return {};
  std::map<std::string, Expr> indices;
  for (const Dim& dim : source->tensor.dims())
    indices.emplace(dim.name(), read.node().operands[indices.size()]);
  return substituted(body, indices);
}

Expr guarded(const std::vector<Expr>& guards, Expr term, const Expr& otherwise) {
  for (auto guard = guards.rbegin(); guard != guards.rend(); ++guard)
    term = select(*guard, term, otherwise);
  return term;
}

Expr rebuilt(const Expr& expr, const NodeChange& change, std::vector<Expr> guards) {
  const ExprNode& node = expr.node();
  const std::vector<Expr> own = guards;
  // Inside, such a dim has other values than the guard saw.
  std::vector<Dim> swept = bound_dims(node);
  if (node.as<Scan>()) swept.push_back(node.as<Scan>()->dim);
  for (const Dim& dim : swept)
    std::erase_if(guards, [&](const Expr& guard) { return uses_dim(guard, dim); });
  const bool is_select = node.is(Op::Select);
  std::vector<Expr> operands;
  for (const Expr& operand : node.operands) {
    std::vector<Expr> inner = guards;
    if (is_select && !operands.empty())
      inner.push_back(operands.size() == 1 ? operands[0] : ~operands[0]);
    operands.push_back(rebuilt(operand, change, std::move(inner)));
  }
  if (operands.empty()) return change(expr, own);
  return change(make_node(node.kind, std::move(operands), node.type), own);
}

Algorithm with_bodies(const Algorithm& algorithm,
                      const std::function<Expr(const Tensor&, const Expr&)>& change) {
  std::map<std::string, Func> funcs;
  const auto reread = [&](const Expr& expr, const std::vector<Expr>&) {
    const auto* read = expr.node().as<TensorRead>();
    return read && !read->tensor.node().is_input
               ? funcs.at(read->tensor.name()).read(expr.node().operands)
               : expr;
  };
  for (const Tensor& func : algorithm.data().funcs) {
    const Func copy(func.name());
    copy.define(indices_of(func.dims()), change(func, rebuilt(*func.node().body, reread)));
    funcs.emplace(func.name(), copy);
  }
  std::vector<Func> outputs;
  for (const Func& output : algorithm.outputs()) outputs.push_back(funcs.at(output.name()));
  return {algorithm.name(), algorithm.inputs(), outputs, algorithm.data().size_rules};
}

std::vector<Dim> ordered_like(const std::vector<Dim>& model, std::vector<Dim> dims) {
  std::ranges::stable_sort(dims, {}, [&](const Dim& dim) {
    return std::ranges::find(model, dim.name(), &Dim::name) - model.begin();
  });
  return dims;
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

bool reads_data(const Expr& expr) {
  return has_node(expr, [](const ExprNode& node) { return node.as<TensorRead>() != nullptr; });
}

bool may_protect(const Expr& guard, const Expr& expr) {
  const std::vector<Dim> tested = free_dims(guard);
  const bool has_data = reads_data(guard);
  const bool is_switch =
      tested.empty() || has_node(guard, [](const ExprNode& node) { return node.as<ParamValue>(); });
  bool protects = false;
  for_each_node(expr, [&](const ExprNode& node) {
    for (const Expr& index : node.as<TensorRead>() ? node.operands : std::vector<Expr>()) {
      const auto is_used = [&](const Dim& dim) { return uses_dim(index, dim); };
      protects |= !index.node().as<DimIndex>() &&
                  (is_switch || (has_data && reads_data(index)) || free_dims(index).empty() ||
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

Expr NameSource::name(const std::string& wanted, const std::vector<Dim>& model, const Expr& body) {
  const std::vector<Dim> dims = ordered_like(model, free_dims(body));
  return define(wanted, dims, body).read(indices_of(dims));
}

}  // namespace kintile
