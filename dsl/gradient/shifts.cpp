#include "dsl/gradient/shifts.h"

#include <cmath>

#include "dsl/rewrite.h"
#include "dsl/serialize.h"

namespace kintile {
namespace {

/// What happens to a value when the Func moves by d.
struct Response {
  enum class Kind : uint8_t {
    None,
    Adds,    ///< It gains `rate * d`.
    Scales,  ///< It is multiplied by `exp(rate * d)`.
    Unknown,
  };
  Kind kind = Kind::None;
  double rate = 0;
  std::string symbols{};  ///< The factors of the rate that are not constants.

  bool operator==(const Response&) const = default;
};
using enum Response::Kind;

/// Of `a + sign * b` for responses that add, or of the like product for those that scale.
Response joined(Response::Kind kind, const Response& a, Response b, double sign) {
  if ((a.kind != None && a.kind != kind) || (b.kind != None && b.kind != kind)) return {Unknown};
  if (b.kind == None) return a;
  if (a.kind != None && a.symbols != b.symbols) return {Unknown};
  b.rate = a.rate + sign * b.rate;
  return b.rate == 0 ? Response{} : b;
}

std::optional<double> constant_of(const Expr& expr) {
  const auto* constant = expr.node().as<Constant>();
  return constant ? std::optional(convert(constant->value, expr.node().type, DType::F64).real)
                  : std::nullopt;
}

class ShiftTracer {
 public:
  explicit ShiftTracer(const Tensor& moved)
      : moved_(moved), responses_{{moved.name(), {Adds, 1}}} {}

  Response of(const Tensor& tensor) {
    if (tensor.node().is_input) return {};
    if (const auto known = responses_.find(tensor.name()); known != responses_.end())
      return known->second;
    const Response response = of(*tensor.node().body);
    return responses_[tensor.name()] = response;
  }

 private:
  Response of(const Expr& expr) {
    const ExprNode& node = expr.node();
    if (node.as<Elementwise>()) return of_map(node);
    if (const auto* reduction = node.as<Reduction>()) {
      const Response term = of(node.operands[0]);
      const bool mixes_rows = std::ranges::any_of(
          reduction->dims, [&](const Dim& dim) { return has_dim(moved_.dims(), dim); });
      return term.kind == None || (term.kind == Scales && !mixes_rows) ? term : Response{Unknown};
    }
    if (node.as<Scan>() || node.as<Selection>()) {
      const auto moves = [&](const Expr& operand) { return of(operand).kind != None; };
      return {std::ranges::any_of(node.operands, moves) ? Unknown : None};
    }
    const auto* read = node.as<TensorRead>();
    if (!read) return {};
    Response response = of(read->tensor);
    for (size_t axis = 0; axis < node.operands.size(); ++axis) {
      // Each row moves by its own amount, so a row must be read as itself.
      const Dim& dim = read->tensor.dims()[axis];
      const auto* index = node.operands[axis].node().as<DimIndex>();
      const bool is_itself = index && index->dim.name() == dim.name();
      if (of(node.operands[axis]).kind != None ||
          (response.kind != None && has_dim(moved_.dims(), dim) && !is_itself))
        return {Unknown};
    }
    return response;
  }

  static Response scaled(Response response, const Expr& factor, bool divides) {
    if (const std::optional<double> constant = constant_of(factor)) {
      response.rate *= divides ? 1 / *constant : *constant;
    } else if (free_dims(factor).empty()) {
      response.symbols += (divides ? "/" : "*") + to_json(factor).dump();
    } else {
      return {Unknown};
    }
    return response;
  }

  /// A test against an infinity, whose answer no finite move changes.
  bool is_infinity_test(const Expr& expr) {
    const ExprNode& node = expr.node();
    if (!node.as<Elementwise>() || node.as<Elementwise>()->op != Op::Equal) return false;
    return std::isinf(constant_of(node.operands[1]).value_or(0)) &&
           of(node.operands[0]).kind == Adds;
  }

  Response of_select(const ExprNode& node) {
    Response taken = of(node.operands[1]);
    Response other = of(node.operands[2]);
    // Where the Func is infinite it cannot move at all.
    if (is_infinity_test(node.operands[0]) && taken.kind == None) return other;
    if (of(node.operands[0]).kind != None) return {Unknown};
    const auto follows = [](const Expr& branch, const Response& response) {
      const double value = constant_of(branch).value_or(1);
      return response.kind == Scales ? value == 0 : response.kind == Adds && std::isinf(value);
    };
    if (taken == other || follows(node.operands[2], taken)) return taken;
    return follows(node.operands[1], other) ? other : Response{Unknown};
  }

  Response of_map(const ExprNode& node) {
    const Op op = node.as<Elementwise>()->op;
    if (op == Op::Select) return of_select(node);
    Response a = of(node.operands[0]);
    const Response b = node.operands.size() > 1 ? of(node.operands[1]) : Response{};
    if (a.kind == None && b.kind == None) return {};
    switch (op) {
      case Op::Add:
      case Op::Sub:
        return a.kind == Scales && a == b ? a : joined(Adds, a, b, op == Op::Add ? 1 : -1);
      case Op::Mul:
      case Op::Div:
        if (a.kind == Adds && b.kind == None) return scaled(a, node.operands[1], op == Op::Div);
        if (a.kind == None && b.kind == Adds && op == Op::Mul)
          return scaled(b, node.operands[0], false);
        return joined(Scales, a, b, op == Op::Mul ? 1 : -1);
      case Op::Neg: return a.kind == Scales ? a : joined(Adds, {}, a, -1);
      case Op::Exp: a.kind = a.kind == Adds ? Scales : Unknown; return a;
      case Op::Log: a.kind = a.kind == Scales ? Adds : Unknown; return a;
      case Op::Cast: return is_float(node.type) ? a : Response{Unknown};
      default: return {Unknown};
    }
  }

  const Tensor& moved_;
  std::map<std::string, Response> responses_;
};

}  // namespace

bool is_only_a_shift(const Algorithm& algorithm, const Tensor& func) {
  ShiftTracer tracer(func);
  return std::ranges::all_of(algorithm.outputs(),
                             [&](const Func& output) { return tracer.of(output).kind == None; });
}

}  // namespace kintile
