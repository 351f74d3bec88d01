#include "dsl/print.h"

#include "dsl/nodes.h"
#include "support/text.h"

namespace kintile {
namespace {

constexpr int kPrefix = 4;

/// Zero for what is printed as a call.
int infix_precedence(Op op) {
  if (op == Op::Add || op == Op::Sub) return 2;
  if (op >= Op::Mul && op <= Op::Mod) return 3;
  return is_comparison(op) || op == Op::And || op == Op::Or || is_bitwise(op) ? 1 : 0;
}

std::string bracketed(const Printed& operand, int needed) {
  return operand.precedence < needed ? "(" + operand.text + ")" : operand.text;
}

std::string call_text(std::string_view name, const std::vector<Printed>& operands) {
  return fmt::format("{}({})", name, join_as(operands, [](const Printed& p) { return p.text; }));
}

Printed print(const Expr& expr) {
  const ExprNode& node = expr.node();
  std::vector<Printed> operands;
  operands.reserve(node.operands.size());
  for (const Expr& operand : node.operands) operands.push_back(print(operand));
  return std::visit(
      Overloaded{
          [&](const Constant& constant) { return print_constant(constant.value, node.type); },
          [](const DimIndex& index) { return Printed{index.dim.name()}; },
          [](const DimSize& size) { return Printed{size.dim.name() + ".size"}; },
          [](const ParamValue& value) { return Printed{value.param.name()}; },
          [&](const TensorRead& read) { return Printed{call_text(read.tensor.name(), operands)}; },
          [&](const Elementwise& map) { return print_op(map.op, node.type, operands); },
          [&](const Reduction& reduction) {
            const std::string dims = join(dim_names(reduction.dims));
            operands.insert(operands.begin(),
                            {reduction.dims.size() > 1 ? "{" + dims + "}" : dims});
            return Printed{call_text(reduction_name(reduction.op), operands)};
          },
          [&](const Selection& selection) {
            if (selection.rank) operands.insert(operands.begin(), {selection.rank->name()});
            operands.insert(operands.begin(), {selection.dim.name()});
            return Printed{call_text(name_of(selection.kind), operands)};
          },
          [&](const Scan& scan) {
            const ExprNode& initial = node.operands[1].node();
            if (initial.as<Constant>() &&
                initial.as<Constant>()->value == identity_of(scan.op, initial.type))
              operands[1].text.clear();
            return print_scan(scan.op, scan.dim.name(), scan.reverse, scan.exclusive, operands);
          }},
      node.kind);
}

std::string heading(const Tensor& tensor) {
  return fmt::format("{}({})", tensor.name(), join(dim_names(tensor.dims())));
}

}  // namespace

Printed print_constant(Scalar value, DType type) {
  if (type == DType::Bool) return {value.integer != 0 ? "true" : "false"};
  if (!is_float(type)) return {std::to_string(value.integer)};
  const std::string text = fmt::format("{}", value.real);
  return {text.find_first_of(".en") == std::string::npos ? text + ".0" : text};
}

Printed print_op(Op op, DType type, const std::vector<Printed>& operands) {
  if (op == Op::Cast) return {call_text(to_string(type), operands)};
  if (op == Op::Neg || op == Op::Not) {
    return {(op == Op::Neg ? "-" : "~") + bracketed(operands[0], Printed::kAtom), kPrefix};
  }
  const int precedence = infix_precedence(op);
  if (precedence == 0) return {call_text(op_name(op), operands)};
  return {fmt::format("{} {} {}", bracketed(operands[0], std::max(precedence, 2)), op_name(op),
                      bracketed(operands[1], precedence + 1)),
          precedence};
}

Printed print_scan(Op op, const std::string& dim, bool reverse, bool exclusive,
                   const std::vector<Printed>& operands) {
  const bool decays = operands.size() > 2;
  std::vector<Printed> shown{{dim}, operands[0]};
  if (decays) shown.insert(shown.begin() + 1, operands[2]);
  if (!operands[1].text.empty()) shown.push_back({"initial=" + operands[1].text});
  if (reverse) shown.push_back({"reverse"});
  if (exclusive) shown.push_back({"exclusive"});
  return {call_text(decays ? "recurrence" : fmt::format("cum{}", reduction_name(op)), shown)};
}

std::string to_string(const Expr& expr) { return print(expr).text; }

std::string to_string(const Algorithm& algorithm) {
  const auto input_text = [](const Input& input) {
    return heading(input) + (input.dtype() ? fmt::format(" {}", to_string(*input.dtype())) : "");
  };
  std::string text =
      fmt::format("{}: {} -> {}\n", algorithm.name(), join_as(algorithm.inputs(), input_text),
                  join_as(algorithm.outputs(), heading));
  for (const Dim& dim : algorithm.dims()) {
    if (!dim.derived_size()) continue;
    text += fmt::format("  {}.size = {}\n", dim.name(), to_string(*dim.derived_size()));
  }
  for (const Tensor& func : algorithm.data().funcs) {
    text += fmt::format("  {} = {}\n", heading(func), to_string(*func.node().body));
  }
  return text;
}

}  // namespace kintile
