#include <kintile/algorithm.h>
#include <kintile/errors.h>

#include <algorithm>

#include "dsl/nodes.h"
#include "support/limits.h"
#include "support/text.h"

namespace kintile {
namespace {

void check_rank(const std::string& name, size_t rank) {
  if (rank > kMaxRank) fail<ValueError>("'{}' has {} dims; the limit is {}", name, rank, kMaxRank);
}

void check_bound(const std::string& func, const Expr& expr, std::vector<std::string>& bound) {
  const ExprNode& node = expr.node();
  if (const Dim* own = own_dim(node); own && std::ranges::count(bound, own->name()) == 0) {
    fail<ValueError>("'{}' uses dim '{}', which is neither one of its own nor reduced", func,
                     own->name());
  }
  const size_t outer = bound.size();
  for (const Dim& dim : bound_dims(node)) bound.push_back(dim.name());
  for (const Expr& operand : node.operands) check_bound(func, operand, bound);
  bound.resize(outer);
}

}  // namespace

std::vector<std::string> dim_names(const std::vector<Dim>& dims) {
  std::vector<std::string> names;
  names.reserve(dims.size());
  for (const Dim& dim : dims) names.push_back(dim.name());
  return names;
}

DType stored_type(const Tensor& tensor, DType float_type) {
  const TensorNode& node = tensor.node();
  if (!node.body) return node.dtype.value_or(float_type);
  const ExprNode& body = node.body->node();
  const bool is_cast = body.is(Op::Cast);
  return is_float(body.type) && !is_cast ? float_type : body.type;
}

Tensor::Tensor(std::string name) : node_(std::make_shared<TensorNode>()) {
  check_name("a tensor", name);
  node_->name = std::move(name);
}

const std::string& Tensor::name() const { return node_->name; }
const std::vector<Dim>& Tensor::dims() const { return node_->dims; }

Expr Tensor::read(std::vector<Expr> indices) const {
  if (!node_->is_input && !node_->body) {
    fail<ValueError>("Func '{}' is read before it is defined", name());
  }
  if (indices.size() != dims().size()) {
    fail<ValueError>("'{}' has {} dims ({}), but is read with {} indices", name(), dims().size(),
                     join(dim_names(dims())), indices.size());
  }
  for (const Expr& index : indices) {
    const DType type = index.node().type;
    if (is_float(type) || type == DType::Bool) {
      fail<TypeError>("an index of '{}' must be an integer, but {} is {}; use // or cast", name(),
                      to_string(index), to_string(type));
    }
  }
  const DType type = stored_type(*this, DType::F32);
  return make_node(TensorRead{*this}, std::move(indices), is_float(type) ? DType::F32 : type);
}

Input::Input(std::string name, std::vector<Dim> dims, std::optional<DType> dtype)
    : Tensor(std::move(name)) {
  check_rank(node_->name, dims.size());
  if (dtype == DType::F64) {
    fail<TypeError>("input '{}' cannot be f64: kernels compute in f32", node_->name);
  }
  node_->dims = std::move(dims);
  node_->dtype = dtype;
  node_->is_input = true;
}

std::optional<DType> Input::dtype() const { return node_->dtype; }

Func::Func(std::string name) : Tensor(std::move(name)) {}

void Func::define(const std::vector<Expr>& indices, const Expr& body) const {
  if (node_->body) fail<ValueError>("Func '{}' is already defined", name());
  check_rank(name(), indices.size());
  std::vector<Dim> dims;
  std::vector<std::string> bound;
  for (const Expr& index : indices) {
    const auto* plain = index.node().as<DimIndex>();
    if (!plain) {
      fail<ValueError>("'{}' must be defined over plain dims, not {}", name(), to_string(index));
    }
    if (std::ranges::count(bound, plain->dim.name()) > 0) {
      fail<ValueError>("'{}' is defined over dim '{}' twice", name(), plain->dim.name());
    }
    dims.push_back(plain->dim);
    bound.push_back(plain->dim.name());
  }
  check_bound(name(), body, bound);
  node_->dims = std::move(dims);
  node_->body = body;
}

FuncRef& FuncRef::operator=(const Expr& body) {
  func_.define(indices_, body);
  return *this;
}

FuncRef& FuncRef::operator=(const FuncRef& other) {  // NOLINT(bugprone-unhandled-self-assignment)
  return *this = Expr(other);
}

}  // namespace kintile
