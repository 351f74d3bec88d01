#include <kintile/errors.h>
#include <kintile/expr.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "dsl/nodes.h"
#include "dsl/rewrite.h"
#include "support/limits.h"
#include "support/text.h"

namespace kintile {
namespace {

void require_bool(Op op, const Expr& operand) {
  if (operand.node().type == DType::Bool) return;
  fail<TypeError>("{} needs a bool, but {} is {}; compare it, and put each comparison in brackets",
                  op_name(op), to_string(operand), to_string(operand.node().type));
}

/// `&`, `|` and `~` work on bools, or else on bits.
Expr make_bitwise(Op op, std::vector<Expr> operands) {
  const auto is_bool = [](const Expr& operand) { return operand.node().type == DType::Bool; };
  if (op == Op::BitAnd || op == Op::BitOr) op = op == Op::BitAnd ? Op::And : Op::Or;
  for (const Expr& operand : operands) {
    // A bool beside a number is nearly always a comparison that lacks its brackets.
    if (is_logic(op) && std::ranges::any_of(operands, is_bool)) require_bool(op, operand);
    if (is_float(operand.node().type))
      fail<TypeError>(
          "{} needs {}, but {} is {}; cast it, or compare it and put each comparison in brackets",
          op_name(op), is_logic(op) ? "a bool or an integer" : "an integer", to_string(operand),
          to_string(operand.node().type));
  }
  const bool on_bools = std::ranges::all_of(operands, is_bool);
  if (on_bools && is_logic(op)) return make_node(Elementwise{op}, std::move(operands), DType::Bool);
  if (on_bools && op == Op::BitXor) return operands[0] != operands[1];
  if (op == Op::Not) return operands[0] ^ -1;
  if (is_logic(op)) op = op == Op::And ? Op::BitAnd : Op::BitOr;
  return make_node(Elementwise{op}, std::move(operands), DType::Int64);
}

Expr extreme_so_far(Op op, const Dim& dim, const Expr& term, bool reverse) {
  const DType type = term.node().type;
  if (type == DType::Bool) return extreme_so_far(op, dim, cast(DType::Int64, term), reverse) > 0;
  const Scalar nothing = identity_of(op, type);
  return make_scan({op, dim, reverse},
                   {term, is_float(type) ? Expr(nothing.real) : Expr(nothing.integer)});
}

}  // namespace

Expr make_node(ExprKind kind, std::vector<Expr> operands, DType type) {
  int depth = 0;
  int64_t node_count = 1;
  for (const Expr& operand : operands) {
    depth = std::max(depth, operand.node().depth);
    node_count += operand.node().node_count;
  }
  if (const auto* read = std::get_if<TensorRead>(&kind); read && read->tensor.node().body) {
    depth = std::max(depth, read->tensor.node().body->node().depth);
  }
  if (const auto* size = std::get_if<DimSize>(&kind); size && size->dim.derived_size()) {
    depth = size->dim.derived_size()->node().depth;
  }
  if (depth >= kMaxExprDepth) {
    fail<ValueError>("an expression is nested deeper than the limit of {}", kMaxExprDepth);
  }
  if (node_count > kMaxExprNodes) {
    fail<ValueError>("an expression has more than the limit of {} nodes; name its parts as Funcs",
                     kMaxExprNodes);
  }
  return Expr(std::make_shared<const ExprNode>(
      ExprNode{std::move(kind), std::move(operands), type, depth + 1, node_count}));
}

DType promoted_type(Op op, const std::vector<Expr>& operands) {
  bool any_float = is_transcendental(op);
  bool all_bool = true;
  for (size_t at = op == Op::Select ? 1 : 0; at < operands.size(); ++at) {
    any_float |= is_float(operands[at].node().type);
    all_bool &= operands[at].node().type == DType::Bool;
  }
  if (any_float) return DType::F32;
  return all_bool && (is_logic(op) || op == Op::Select) ? DType::Bool : DType::Int64;
}

Expr make_elementwise(Op op, std::vector<Expr> operands) {
  if (op == Op::Select) require_bool(op, operands[0]);
  if (is_logic(op) || is_bitwise(op)) return make_bitwise(op, std::move(operands));
  if ((op == Op::Floor || op == Op::Round) && !is_float(operands[0].node().type))
    return operands[0];
  if (op == Op::Hash && promoted_type(op, operands) != DType::Int64)
    fail<TypeError>("the seed and the counter of random must be integers, not {} and {}",
                    to_string(operands[0]), to_string(operands[1]));
  const DType type = is_comparison(op) ? DType::Bool : promoted_type(op, operands);
  return make_node(Elementwise{op}, std::move(operands), type);
}

Expr make_reduction(Op op, const std::vector<Dim>& dims, const Expr& term) {
  if (dims.empty()) fail<ValueError>("{} needs at least one dim", reduction_name(op));
  std::set<std::string> seen;
  for (const Dim& dim : dims) {
    if (!seen.insert(dim.name()).second) {
      fail<ValueError>("{} names dim '{}' twice", reduction_name(op), dim.name());
    }
  }
  const DType type = term.node().type;
  if (type == DType::Bool && op != Op::Add) {
    return make_reduction(op, dims, cast(DType::Int64, term)) > 0;
  }
  return make_node(Reduction{op, dims}, {term}, is_float(type) ? DType::F32 : DType::Int64);
}

Expr make_selection(const Selection& selection, const Expr& term) {
  const std::string_view name = name_of(selection.kind);
  if (selection.rank && selection.rank->name() == selection.dim.name())
    fail<ValueError>("{} needs two dims, but names '{}' twice", name, selection.dim.name());
  if (selection.rank && uses_dim(term, *selection.rank))
    fail<ValueError>("the term of {} cannot depend on its rank '{}'", name, selection.rank->name());
  const bool is_value = selection.kind == Selection::Kind::Top;
  const DType type = term.node().type;
  if (is_value && type == DType::Bool)
    return make_selection(selection, cast(DType::Int64, term)) > 0;
  return make_node(selection, {term}, is_value && is_float(type) ? DType::F32 : DType::Int64);
}

Expr make_scan(const Scan& scan, std::vector<Expr> operands) {
  if (uses_dim(operands[1], scan.dim))
    fail<ValueError>(
        "the initial value {} stands before the first '{}', so it cannot depend on that dim",
        to_string(operands[1]), scan.dim.name());
  const DType type = promoted_type(Op::Add, operands);
  return make_node(scan, std::move(operands), type);
}

std::string_view name_of(Selection::Kind kind) {
  constexpr std::array kNames{"argmax", "argmin", "top", "argtop"};
  return kNames.at(static_cast<size_t>(kind));
}

std::vector<Dim> bound_dims(const ExprNode& node) {
  if (const auto* selection = node.as<Selection>()) return {selection->dim};
  return node.as<Reduction>() ? node.as<Reduction>()->dims : std::vector<Dim>();
}

const Dim* own_dim(const ExprNode& node) {
  if (const auto* index = node.as<DimIndex>()) return &index->dim;
  if (const auto* scan = node.as<Scan>()) return &scan->dim;
  const auto* selection = node.as<Selection>();
  return selection && selection->rank ? &*selection->rank : nullptr;
}

void for_each_node(const Expr& expr, const std::function<void(const ExprNode&)>& visit) {
  for (const Expr& operand : expr.node().operands) for_each_node(operand, visit);
  visit(expr.node());
}

bool is_size_formula(const Expr& expr) {
  const ExprNode& node = expr.node();
  if (is_float(node.type)) return false;
  if (node.as<Elementwise>()) return std::ranges::all_of(node.operands, is_size_formula);
  return node.as<Constant>() || node.as<DimSize>();
}

Expr::Expr(double value) : Expr(make_node(Constant{{.real = value}}, {}, DType::F32)) {}
Expr::Expr(const Dim& dim) : Expr(make_node(DimIndex{dim}, {}, DType::Int64)) {}
Expr::Expr(const Param& param) : Expr(make_node(ParamValue{param}, {}, DType::F32)) {}

Expr Expr::integer(int64_t value, DType type) {
  return make_node(Constant{{.integer = value}}, {}, type);
}

Dim::Dim(std::string name) : name_(std::move(name)) {
  check_name("a dim", name_);
  // The compiler primes a dim's name when it needs a second loop over it.
  if (name_.ends_with('\'')) fail<ValueError>("the name of dim {} may not end in '", name_);
}

Dim::Dim(std::string name, const Expr& size) : Dim(std::move(name)) {
  if (!is_size_formula(size) || size.node().type == DType::Bool) {
    fail<TypeError>("the size of dim '{}' must be an integer formula of sizes, not {}", name_,
                    to_string(size));
  }
  derived_size_ = size;
}

Expr Dim::size() const { return make_node(DimSize{*this}, {}, DType::Int64); }

Param::Param(std::string name, std::optional<double> default_value)
    : name_(std::move(name)), default_value_(default_value) {
  check_name("a param", name_);
  if (name_ == "out") fail<ValueError>("a param may not be named 'out': calls use that keyword");
}

Expr operator+(const Expr& a, const Expr& b) { return make_elementwise(Op::Add, {a, b}); }
Expr operator-(const Expr& a, const Expr& b) { return make_elementwise(Op::Sub, {a, b}); }
Expr operator*(const Expr& a, const Expr& b) { return make_elementwise(Op::Mul, {a, b}); }
Expr operator/(const Expr& a, const Expr& b) { return make_elementwise(Op::Div, {a, b}); }
Expr floordiv(const Expr& a, const Expr& b) { return make_elementwise(Op::FloorDiv, {a, b}); }
Expr operator%(const Expr& a, const Expr& b) { return make_elementwise(Op::Mod, {a, b}); }

Expr pow(const Expr& base, const Expr& exponent) {
  constexpr int kLongestProduct = 16;
  const ExprNode& power = exponent.node();
  const bool is_integer = !is_float(base.node().type) && !is_float(power.type);
  if (power.as<Constant>() && (is_integer || is_float(base.node().type))) {
    const double count = convert(power.as<Constant>()->value, power.type, DType::F64).real;
    if (count >= 1 && count <= kLongestProduct && count == std::floor(count)) {
      Expr product = base;
      for (int at = 1; at < count; ++at) product = product * base;
      return product;
    }
  }
  if (is_integer) {
    fail<ValueError>(
        "the exponent of the integer {} must be a number from 1 to {}, not {}; for a float "
        "result, make either side a float",
        to_string(base), kLongestProduct, to_string(exponent));
  }
  return make_elementwise(Op::Pow, {base, exponent});
}

Expr operator-(const Expr& a) {
  const ExprNode& node = a.node();
  if (node.as<Constant>() && is_float(node.type)) return -node.as<Constant>()->value.real;
  return make_elementwise(Op::Neg, {a});
}

Expr operator<(const Expr& a, const Expr& b) { return make_elementwise(Op::Less, {a, b}); }
Expr operator<=(const Expr& a, const Expr& b) { return make_elementwise(Op::LessEqual, {a, b}); }
Expr operator>(const Expr& a, const Expr& b) { return b < a; }
Expr operator>=(const Expr& a, const Expr& b) { return b <= a; }
Expr operator==(const Expr& a, const Expr& b) { return make_elementwise(Op::Equal, {a, b}); }
Expr operator!=(const Expr& a, const Expr& b) { return make_elementwise(Op::NotEqual, {a, b}); }

Expr operator&(const Expr& a, const Expr& b) { return make_elementwise(Op::And, {a, b}); }
Expr operator|(const Expr& a, const Expr& b) { return make_elementwise(Op::Or, {a, b}); }
Expr operator^(const Expr& a, const Expr& b) { return make_elementwise(Op::BitXor, {a, b}); }
Expr operator~(const Expr& a) { return make_elementwise(Op::Not, {a}); }
Expr operator<<(const Expr& a, const Expr& count) {
  return make_elementwise(Op::ShiftLeft, {a, count});
}
Expr operator>>(const Expr& a, const Expr& count) {
  return make_elementwise(Op::ShiftRight, {a, count});
}

Expr select(const Expr& condition, const Expr& if_true, const Expr& if_false) {
  return make_elementwise(Op::Select, {condition, if_true, if_false});
}
Expr maximum(const Expr& a, const Expr& b) { return make_elementwise(Op::Maximum, {a, b}); }
Expr minimum(const Expr& a, const Expr& b) { return make_elementwise(Op::Minimum, {a, b}); }
Expr abs(const Expr& a) { return make_elementwise(Op::Abs, {a}); }
Expr floor(const Expr& a) { return make_elementwise(Op::Floor, {a}); }
Expr round(const Expr& a) { return make_elementwise(Op::Round, {a}); }
Expr exp(const Expr& a) { return make_elementwise(Op::Exp, {a}); }
Expr log(const Expr& a) { return make_elementwise(Op::Log, {a}); }
Expr log2(const Expr& a) { return make_elementwise(Op::Log2, {a}); }
Expr log10(const Expr& a) { return make_elementwise(Op::Log10, {a}); }
Expr sqrt(const Expr& a) { return make_elementwise(Op::Sqrt, {a}); }
Expr rsqrt(const Expr& a) { return make_elementwise(Op::Rsqrt, {a}); }
Expr tanh(const Expr& a) { return make_elementwise(Op::Tanh, {a}); }
Expr erf(const Expr& a) { return make_elementwise(Op::Erf, {a}); }
Expr sin(const Expr& a) { return make_elementwise(Op::Sin, {a}); }
Expr cos(const Expr& a) { return make_elementwise(Op::Cos, {a}); }

Expr random(const Expr& seed, const Expr& counter) {
  return make_elementwise(Op::Hash, {seed, counter}) * (1.0 / (1 << kHashBits));
}

Expr scatter_add(const std::vector<Dim>& dims, const Dim& into, const Expr& index,
                 const Expr& term) {
  if (is_float(index.node().type) || index.node().type == DType::Bool)
    fail<TypeError>("the index of scatter_add must be an integer, but {} is {}", to_string(index),
                    to_string(index.node().type));
  if (std::ranges::count(dims, into.name(), &Dim::name) > 0)
    fail<ValueError>("scatter_add cannot both run over dim '{}' and add into it", into.name());
  return sum(dims, select(index == into, term, 0));
}

Expr cast(DType type, const Expr& a) {
  if (type == DType::F64) fail<TypeError>("kernels compute in f32, so there is no cast to f64");
  return make_node(Elementwise{Op::Cast}, {a}, type);
}

Expr sum(const std::vector<Dim>& dims, const Expr& term) {
  return make_reduction(Op::Add, dims, term);
}
Expr max(const std::vector<Dim>& dims, const Expr& term) {
  return make_reduction(Op::Maximum, dims, term);
}
Expr min(const std::vector<Dim>& dims, const Expr& term) {
  return make_reduction(Op::Minimum, dims, term);
}

Expr argmax(const Dim& dim, const Expr& term) {
  return make_selection({Selection::Kind::ArgMax, dim}, term);
}
Expr argmin(const Dim& dim, const Expr& term) {
  return make_selection({Selection::Kind::ArgMin, dim}, term);
}
Expr top(const Dim& dim, const Dim& rank, const Expr& term) {
  return make_selection({Selection::Kind::Top, dim, rank}, term);
}
Expr argtop(const Dim& dim, const Dim& rank, const Expr& term) {
  return make_selection({Selection::Kind::ArgTop, dim, rank}, term);
}

Expr cumsum(const Dim& dim, const Expr& term, bool reverse) {
  return make_scan({Op::Add, dim, reverse}, {term, 0});
}
Expr cummax(const Dim& dim, const Expr& term, bool reverse) {
  return extreme_so_far(Op::Maximum, dim, term, reverse);
}
Expr cummin(const Dim& dim, const Expr& term, bool reverse) {
  return extreme_so_far(Op::Minimum, dim, term, reverse);
}
Expr recurrence(const Dim& dim, const Expr& decay, const Expr& term, const Expr& initial,
                bool reverse) {
  return make_scan({Op::Add, dim, reverse}, {term, initial, decay});
}

}  // namespace kintile
