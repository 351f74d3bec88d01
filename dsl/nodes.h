// The trees behind Expr, Tensor and Algorithm.
#pragma once

#include <kintile/algorithm.h>

#include <functional>
#include <variant>

#include "dsl/scalar.h"

namespace kintile {

struct Constant {
  Scalar value;
};
struct DimIndex {
  Dim dim;
};
struct DimSize {
  Dim dim;
};
struct ParamValue {
  Param param;
};
/// The operands are the indices.
struct TensorRead {
  Tensor tensor;
};
struct Elementwise {
  Op op;
};
/// The one operand is the term.
struct Reduction {
  Op op;
  std::vector<Dim> dims;
};

using ExprKind =
    std::variant<Constant, DimIndex, DimSize, ParamValue, TensorRead, Elementwise, Reduction>;

struct ExprNode {
  ExprKind kind;
  std::vector<Expr> operands;
  /// F32 stands for every float value that was not cast.
  DType type;
  int depth;
  /// Counted as a tree, so that a walk without a memo is known to be short.
  int64_t node_count;

  template <typename Kind>
  const Kind* as() const {
    return std::get_if<Kind>(&kind);
  }
};

struct TensorNode {
  std::string name;
  std::vector<Dim> dims;
  bool is_input = false;
  std::optional<DType> dtype;  ///< An input's declared type.
  std::optional<Expr> body;    ///< A Func's definition.
};

struct AlgorithmData {
  std::string name;
  std::vector<Input> inputs;
  std::vector<Func> outputs;
  std::vector<Tensor> funcs;  ///< Each after those it reads; the outputs are among them.
  std::vector<Dim> dims;
  std::vector<Param> params;
  SizeRules size_rules;
};

Expr make_node(ExprKind kind, std::vector<Expr> operands, DType type);
/// Any Op but Cast.
Expr make_elementwise(Op op, std::vector<Expr> operands);
Expr make_reduction(Op op, const std::vector<Dim>& dims, const Expr& term);

/// The type to which an elementwise node's operands are promoted: F32, Int64 or Bool. A select's
/// condition stays as it is.
DType promoted_type(Op op, const std::vector<Expr>& operands);

/// Calls `visit` on every node of the tree, operands first. It does not enter Funcs.
void for_each_node(const Expr& expr, const std::function<void(const ExprNode&)>& visit);

/// True if the expression holds only integer constants and sizes.
bool is_size_formula(const Expr& expr);

/// The type in which a Func is stored as an output, where float inputs have `float_type`.
DType stored_type(const Tensor& tensor, DType float_type);

std::vector<std::string> dim_names(const std::vector<Dim>& dims);

}  // namespace kintile
