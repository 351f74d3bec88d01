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

/// Orders the terms along `dim`, and picks the first or, with a rank, each of the first few. The
/// one operand is the term.
struct Selection {
  enum class Kind : uint8_t { ArgMax, ArgMin, Top, ArgTop };

  Kind kind;
  Dim dim;
  std::optional<Dim> rank{};
};
/// A reduction that gives its result so far at each index of `dim`. The operands are the term, the
/// value before the first step and, if there is one, the decay that scales the value at each step.
struct Scan {
  Op op;
  Dim dim;
  bool reverse = false;
  bool exclusive = false;  ///< It gives the value before the step.
};

using ExprKind = std::variant<Constant, DimIndex, DimSize, ParamValue, TensorRead, Elementwise,
                              Reduction, Selection, Scan>;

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
  bool is(Op op) const { return as<Elementwise>() && as<Elementwise>()->op == op; }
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
Expr make_selection(const Selection& selection, const Expr& term);
Expr make_scan(const Scan& scan, std::vector<Expr> operands);

/// "argmax", "argmin", "top" or "argtop".
std::string_view name_of(Selection::Kind kind);
/// The dims that a node reduces.
std::vector<Dim> bound_dims(const ExprNode& node);
/// The dim along which the node itself varies: that of an index, a rank or a scan. Otherwise null.
const Dim* own_dim(const ExprNode& node);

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
