#include <kintile/algorithm.h>
#include <kintile/errors.h>

#include <algorithm>
#include <set>

#include "dsl/nodes.h"
#include "support/limits.h"
#include "support/text.h"

namespace kintile {
namespace {

std::string size_text(const Dim& dim) {
  return dim.derived_size() ? to_string(*dim.derived_size()) : "from the arrays";
}

/// Finds the Funcs, dims and params behind the outputs, and checks that names are not reused.
class Collector {
 public:
  explicit Collector(AlgorithmData& data) : data_(data) {}

  void add_input(const Input& input) {
    if (!claim_name(input)) fail<ValueError>("input '{}' is listed twice", input.name());
    for (const Dim& dim : input.dims()) {
      add_dim(dim);
      sized_by_inputs_.insert(dim.name());
    }
  }

  void add_func(const Tensor& func) {
    if (!claim_name(func)) return;
    const TensorNode& node = func.node();
    if (node.is_input) {
      fail<ValueError>("'{}' reads input '{}', which is not among its inputs", data_.name,
                       node.name);
    }
    if (!node.body) fail<ValueError>("Func '{}' is not defined", node.name);
    for (const Dim& dim : node.dims) add_dim(dim);
    add_expr(*node.body);
    data_.funcs.push_back(func);
  }

  void add_rules(const SizeRules& rules) {
    for (const Expr& requirement : rules.requirements) {
      if (!is_size_formula(requirement) || requirement.node().type != DType::Bool) {
        fail<TypeError>("a requirement must be a condition on sizes, not {}",
                        to_string(requirement));
      }
      add_expr(requirement);
    }
    for (const auto& [name, size] : rules.defaults) {
      if (!sized_by_inputs_.contains(name)) {
        fail<ValueError>("a default size is given for '{}', which no input of '{}' has", name,
                         data_.name);
      }
      if (!is_size_formula(size) || size.node().type == DType::Bool) {
        fail<TypeError>("the default size of '{}' must be an integer formula of sizes, not {}",
                        name, to_string(size));
      }
      add_expr(size);
    }
  }

  void check_sizes() const {
    for (const Dim& dim : data_.dims) {
      if (dim.derived_size() || sized_by_inputs_.contains(dim.name())) continue;
      fail<ValueError>("dim '{}' has no size: no input has it, and it was not given one",
                       dim.name());
    }
  }

 private:
  /// False if this tensor was met before.
  bool claim_name(const Tensor& tensor) {
    const auto [known, added] = tensors_.emplace(tensor.name(), &tensor.node());
    if (known->second != &tensor.node()) {
      fail<ValueError>("two tensors of '{}' are named '{}'", data_.name, tensor.name());
    }
    return added;
  }

  void add_expr(const Expr& expr) {
    for_each_node(expr, [this](const ExprNode& node) {
      if (const auto* read = node.as<TensorRead>()) add_func(read->tensor);
      if (const Dim* own = own_dim(node)) add_dim(*own);
      if (const auto* size = node.as<DimSize>()) add_dim(size->dim);
      if (const auto* value = node.as<ParamValue>()) add_param(value->param);
      for (const Dim& dim : bound_dims(node)) add_dim(dim);
      if (const auto* selection = node.as<Selection>()) {
        const Expr size = selection->dim.size();
        require((selection->rank ? selection->rank->size() : Expr(1)) <= size);
        require(size <= kMaxSelectedDimSize);
      }
    });
  }

  void require(const Expr& condition) {
    std::vector<Expr>& known = data_.size_rules.requirements;
    const auto text = [](const Expr& expr) { return to_string(expr); };
    if (std::ranges::count(known, text(condition), text) == 0) known.push_back(condition);
  }

  /// A derived dim goes after those that its size reads.
  void add_dim(const Dim& dim) {
    const std::string size = size_text(dim);
    const auto [known, added] = dim_sizes_.emplace(dim.name(), size);
    if (known->second != size) {
      fail<ValueError>("two dims are named '{}', with sizes {} and {}", dim.name(), known->second,
                       size);
    }
    if (!added) return;
    if (dim.derived_size()) add_expr(*dim.derived_size());
    data_.dims.push_back(dim);
  }

  void add_param(const Param& param) {
    const auto known = std::ranges::find(data_.params, param.name(), &Param::name);
    if (known == data_.params.end()) {
      data_.params.push_back(param);
    } else if (known->default_value() < param.default_value() ||
               known->default_value() > param.default_value()) {
      fail<ValueError>("two params are named '{}', with different defaults", param.name());
    }
  }

  AlgorithmData& data_;
  std::map<std::string, const TensorNode*> tensors_;
  std::map<std::string, std::string> dim_sizes_;
  std::set<std::string> sized_by_inputs_;
};

}  // namespace

Algorithm::Algorithm(std::string name, std::vector<Input> inputs, std::vector<Func> outputs,
                     SizeRules sizes) {
  check_name("an algorithm", name);
  if (outputs.empty()) fail<ValueError>("'{}' needs at least one output", name);
  auto data = std::make_shared<AlgorithmData>();
  data->name = std::move(name);
  data->inputs = std::move(inputs);
  data->outputs = std::move(outputs);

  data->size_rules = std::move(sizes);

  Collector collector(*data);
  for (const Input& input : data->inputs) collector.add_input(input);
  for (const Func& output : data->outputs) {
    collector.add_func(output);
    if (std::ranges::count(data->outputs, output.name(), &Func::name) > 1) {
      fail<ValueError>("output '{}' is listed twice", output.name());
    }
  }
  collector.add_rules(data->size_rules);
  collector.check_sizes();
  data_ = std::move(data);
}

const std::string& Algorithm::name() const { return data_->name; }
const std::vector<Input>& Algorithm::inputs() const { return data_->inputs; }
const std::vector<Func>& Algorithm::outputs() const { return data_->outputs; }
const std::vector<Dim>& Algorithm::dims() const { return data_->dims; }
const std::vector<Param>& Algorithm::params() const { return data_->params; }

}  // namespace kintile
