#include "dsl/signature.h"

#include <kintile/errors.h>

#include <algorithm>
#include <set>

#include "dsl/arrays.h"
#include "dsl/nodes.h"
#include "support/limits.h"
#include "support/text.h"

namespace kintile {
namespace {

void check_input_count(const Algorithm& algorithm, const std::vector<Array>& inputs) {
  if (inputs.size() == algorithm.inputs().size()) return;
  fail<TypeError>(
      "{} takes {} inputs ({}), but was given {}", algorithm.name(), algorithm.inputs().size(),
      join_as(algorithm.inputs(), [](const Input& input) { return input.name(); }), inputs.size());
}

}  // namespace

int64_t evaluate_size(const Expr& expr, const Sizes& sizes) {
  const ExprNode& node = expr.node();
  if (const auto* constant = node.as<Constant>()) return constant->value.integer;
  if (const auto* size = node.as<DimSize>()) return sizes.at(size->dim.name());
  const auto operand = [&](size_t at) {
    return Scalar{.integer =
                      at < node.operands.size() ? evaluate_size(node.operands[at], sizes) : 0};
  };
  const Op op = node.as<Elementwise>()->op;
  if (op == Op::Select) return operand(operand(0).integer != 0 ? 1 : 2).integer;
  if (op == Op::Cast) return convert(operand(0), DType::Int64, node.type).integer;
  return apply_op(op, DType::Int64, operand(0), operand(1)).integer;
}

Sizes complete_sizes(const Algorithm& algorithm, const Sizes& given) {
  const std::vector<Dim>& dims = algorithm.dims();
  for (const auto& [name, size] : given) {
    if (std::ranges::count(dims, name, &Dim::name) > 0) continue;
    fail<ValueError>("{} has no dim '{}'; its dims are {}", algorithm.name(), name,
                     join(dim_names(dims)));
  }
  Sizes sizes;
  for (const Dim& dim : dims) {
    const auto found = given.find(dim.name());
    const std::optional<Expr>& formula = dim.derived_size();
    if (!formula && found == given.end()) {
      fail<ValueError>("{}: no size was given for dim '{}'", algorithm.name(), dim.name());
    }
    const int64_t size = formula ? evaluate_size(*formula, sizes) : found->second;
    const auto origin = [&] {
      return formula
                 ? fmt::format(" ({}, with {})", to_string(*formula), sizes_text(algorithm, sizes))
                 : "";
    };
    if (size < 0 || size > kMaxDimSize) {
      fail<ValueError>("{}: dim '{}' has size {}{}; a size must be from 0 to 2^40",
                       algorithm.name(), dim.name(), size, origin());
    }
    if (found != given.end() && found->second != size) {
      fail<ValueError>("{}: dim '{}' must have size {}{}, but has {}", algorithm.name(), dim.name(),
                       size, origin(), found->second);
    }
    sizes[dim.name()] = size;
  }
  for (const Expr& requirement : algorithm.data().size_rules.requirements) {
    if (evaluate_size(requirement, sizes) != 0) continue;
    fail<ValueError>("{} needs {}, but the sizes are {}", algorithm.name(), to_string(requirement),
                     sizes_text(algorithm, sizes));
  }
  for (const Input& input : algorithm.inputs()) element_count(shape_of(input, sizes));
  for (const Tensor& func : algorithm.data().funcs) element_count(shape_of(func, sizes));
  return sizes;
}

Sizes sizes_with_defaults(const Algorithm& algorithm, Sizes given) {
  constexpr int64_t kUsualSize = 1024;
  const std::map<std::string, Expr>& defaults = algorithm.data().size_rules.defaults;
  std::set<std::string> inner;  // The others are batches.
  for (const Input& input : algorithm.inputs()) {
    const std::vector<Dim>& dims = input.dims();
    for (size_t axis = dims.size() - std::min<size_t>(dims.size(), 2); axis < dims.size(); ++axis)
      inner.insert(dims[axis].name());
  }
  Sizes known = given;
  for (const Dim& dim : algorithm.dims())
    known.emplace(dim.name(), inner.contains(dim.name()) ? kUsualSize : 1);
  // A default may follow a dim that has a default of its own.
  for (size_t round = 0; round < defaults.size(); ++round) {
    for (const auto& [name, size] : defaults) {
      if (!given.contains(name)) known[name] = evaluate_size(size, known);
    }
  }
  for (const Dim& dim : algorithm.dims()) {
    if (!dim.derived_size()) given.emplace(dim.name(), known[dim.name()]);
  }
  return complete_sizes(algorithm, given);
}

Sizes sizes_of_call(const Algorithm& algorithm, const std::vector<Array>& inputs) {
  check_input_count(algorithm, inputs);
  Sizes given;
  std::map<std::string, size_t> first_seen_in;
  for (size_t at = 0; at < inputs.size(); ++at) {
    const Input& input = algorithm.inputs()[at];
    const Shape& shape = inputs[at].shape();
    if (shape.size() != input.dims().size()) {
      fail<ValueError>("{}: input '{}' has {} dims ({}), but its array has shape {}",
                       algorithm.name(), input.name(), input.dims().size(),
                       join(dim_names(input.dims())), shape_text(shape));
    }
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      const std::string& dim = input.dims()[axis].name();
      const int64_t known = given.emplace(dim, shape[axis]).first->second;
      const size_t other = first_seen_in.emplace(dim, at).first->second;
      if (known == shape[axis]) continue;
      fail<ValueError>("{}: dim '{}' is {} in '{}' {}, but {} in '{}' {}", algorithm.name(), dim,
                       known, algorithm.inputs()[other].name(), shape_text(inputs[other].shape()),
                       shape[axis], input.name(), shape_text(shape));
    }
  }
  return complete_sizes(algorithm, given);
}

DType float_type_of_call(const Algorithm& algorithm, const std::vector<Array>& inputs) {
  check_input_count(algorithm, inputs);
  const Input* first = nullptr;
  std::optional<DType> shared;
  std::optional<DType> declared;
  for (size_t at = 0; at < inputs.size(); ++at) {
    const Input& input = algorithm.inputs()[at];
    const DType type = inputs[at].dtype();
    const auto refuse = [&](const std::string& reason, DType wanted) {
      fail<TypeError>("{}: input '{}' is {}, but {}; cast it to {}", algorithm.name(), input.name(),
                      type == DType::F64 ? "float64" : to_string(type), reason,
                      wanted == DType::F32 ? "float32" : to_string(wanted));
    };
    if (const auto wanted = input.dtype()) {
      if (type != *wanted) refuse(fmt::format("is declared {}", to_string(*wanted)), *wanted);
      if (is_usual_float(type)) declared = declared.value_or(type) == type ? type : DType::F32;
      continue;
    }
    if (!is_usual_float(type)) {
      refuse("must be f32, bf16 or f16", shared.value_or(DType::F32));
    }
    if (shared && *shared != type) {
      refuse(fmt::format("'{}' is {}", first->name(), to_string(*shared)), *shared);
    }
    first = first ? first : &input;
    shared = type;
  }
  return shared.value_or(declared.value_or(DType::F32));
}

std::vector<double> param_values(const Algorithm& algorithm, const Params& given) {
  const std::vector<Param>& params = algorithm.params();
  for (const auto& [name, value] : given) {
    if (std::ranges::count(params, name, &Param::name) > 0) continue;
    fail<TypeError>("{} has no param '{}'; its params are: {}", algorithm.name(), name,
                    params.empty() ? "none" : join_as(params, std::mem_fn(&Param::name)));
  }
  std::vector<double> values;
  for (const Param& param : params) {
    const auto found = given.find(param.name());
    const auto value = found == given.end() ? param.default_value() : found->second;
    if (!value) fail<TypeError>("{} needs a value for param '{}'", algorithm.name(), param.name());
    values.push_back(*value);
  }
  return values;
}

Shape shape_of(const Tensor& tensor, const Sizes& sizes) {
  Shape shape;
  for (const Dim& dim : tensor.dims()) shape.push_back(sizes.at(dim.name()));
  return shape;
}

std::string sizes_text(const Algorithm& algorithm, const Sizes& sizes) {
  std::vector<std::string> parts;
  for (const Dim& dim : algorithm.dims()) {
    const auto found = sizes.find(dim.name());
    if (found != sizes.end()) parts.push_back(fmt::format("{}={}", dim.name(), found->second));
  }
  return join(parts);
}

}  // namespace kintile
