#include "targets/ttlang/host_text.h"

#include "targets/python_text.h"

namespace kintile::ttlang {
namespace {

std::string text_of(const Dag& graph, NodeId id, const HostNames& names) {
  const Node& node = graph[id];
  if (node.is_known()) {
    if (node.type == DType::Bool) return node.value.integer != 0 ? "True" : "False";
    return is_float(node.type) ? python::float_literal(node.value.real)
                               : std::to_string(node.value.integer);
  }
  if (node.kind == Kind::Index) return names.vars[node.ref];
  if (node.kind == Kind::Param) return names.params[node.ref];
  std::vector<std::string> of;
  for (const NodeId operand : node.operands) {
    const std::string text = text_of(graph, operand, names);
    const bool is_number =
        graph[operand].is_known() || (graph[operand].kind == Kind::Index && text == "0");
    of.push_back(is_number ? "_scalar(" + text + ")" : text);
  }
  const auto infix = [&](const char* op) { return fmt::format("({} {} {})", of[0], op, of[1]); };
  const auto call = [&](std::string_view name) {
    return fmt::format("torch.{}({})", name, join(of));
  };
  switch (node.op) {
    case Op::Add: return infix("+");
    case Op::Sub: return infix("-");
    case Op::Mul: return infix("*");
    case Op::Div: return infix("/");
    case Op::FloorDiv: return infix("//");
    case Op::Mod: return infix("%");
    case Op::Pow: return infix("**");
    case Op::BitAnd:
    case Op::And: return infix("&");
    case Op::BitOr:
    case Op::Or: return infix("|");
    case Op::BitXor: return infix("^");
    case Op::ShiftLeft: return infix("<<");
    case Op::ShiftRight: return infix(">>");
    case Op::Less: return infix("<");
    case Op::LessEqual: return infix("<=");
    case Op::Equal: return infix("==");
    case Op::NotEqual: return infix("!=");
    case Op::Not: return call("logical_not");
    case Op::Neg: return call("neg");
    case Op::Select: return call("where");
    case Op::Cast:
      return fmt::format("{}.to({}){}", of[0], python::torch_type(node.type),
                         node.type == DType::Bool ? ""
                         : is_float(node.type)    ? ".double()"
                                                  : ".long()");
    case Op::Minimum:
    case Op::Maximum:
    case Op::Abs:
    case Op::Floor:
    case Op::Round:
    case Op::Exp:
    case Op::Log:
    case Op::Log2:
    case Op::Log10:
    case Op::Sqrt:
    case Op::Rsqrt:
    case Op::Tanh:
    case Op::Erf:
    case Op::Sin:
    case Op::Cos: return call(op_name(node.op));
    case Op::Hash:
    case Op::ToKey:
    case Op::FromKey: break;
  }
  refuse_op(node.op, "indices");
}

}  // namespace

std::string host_text(const Dag& graph, NodeId id, const HostNames& names) {
  const std::string text = text_of(graph, id, names);
  return graph[id].type == DType::Bool ? "_signed(" + text + ")" : text;
}

std::string host_text(const Affine& form, const HostNames& names) {
  std::vector<std::string> terms;
  for (const auto& [var, factor] : form.terms) {
    if (names.vars[var] != "0")
      terms.push_back(factor == 1 ? names.vars[var]
                                  : fmt::format("{} * {}", factor.value(), names.vars[var]));
  }
  if (terms.empty() || form.constant != 0) terms.push_back(std::to_string(form.constant.value()));
  return join(terms, " + ");
}

}  // namespace kintile::ttlang
