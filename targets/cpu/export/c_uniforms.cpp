#include "targets/cpu/export/c_uniforms.h"

#include <cmath>

namespace kintile::cpu {
namespace {

std::string constant_text(const Node& node) {
  const auto [real, integer] = node.value;
  if (!is_float(node.type)) return integer == INT64_MIN ? "INT64_MIN" : std::to_string(integer);
  if (std::isnan(real)) return "NAN";
  if (std::isinf(real)) return real < 0 ? "-INFINITY" : "INFINITY";
  const std::string digits = fmt::format("{}", real);
  return digits.find_first_of(".e") == std::string::npos ? digits + ".0" : digits;
}

const char* cast_format(DType type, bool from_float) {
  switch (type) {
    case DType::F64: return "(double){0}";
    case DType::F32: return "(float)(double){0}";
    case DType::BF16: return "kt_narrow((float)(double){0}, 8, 127, 127)";
    case DType::F16: return "kt_narrow((double){0}, 11, 15, 15)";
    case DType::F8E4M3:
      return "kt_narrow(kt_fmin(kt_fmax((float)(double){0}, -448), 448), 4, 8, 7)";
    case DType::F8E5M2: return "kt_narrow((float)(double){0}, 3, 15, 15)";
    case DType::Int8: return from_float ? "kt_saturate({0}, INT8_MAX)" : "(int8_t){0}";
    case DType::UInt8:
      return from_float ? "kt_max(kt_saturate({0}, UINT8_MAX), 0)" : "(uint8_t){0}";
    case DType::Int32: return from_float ? "kt_saturate({0}, INT32_MAX)" : "(int32_t){0}";
    case DType::Int64: return from_float ? "kt_saturate({0}, INT64_MAX)" : "{0}";
    case DType::Bool: break;
  }
  return "{0} != 0";
}

/// As dsl/scalar.cpp has it.
const char* op_format(const Node& node, bool on_floats) {
  switch (node.op) {
    case Op::Add: return on_floats ? "{} + {}" : "kt_add({}, {})";
    case Op::Sub: return on_floats ? "{} - {}" : "kt_sub({}, {})";
    case Op::Mul: return on_floats ? "{} * {}" : "kt_mul({}, {})";
    case Op::Div: return "{} / {}";
    case Op::FloorDiv: return on_floats ? "kt_fdiv({}, {})" : "kt_div({}, {})";
    case Op::Mod: return on_floats ? "kt_fmod({}, {})" : "kt_mod({}, {})";
    case Op::Minimum: return on_floats ? "kt_fmin({}, {})" : "kt_min({}, {})";
    case Op::Maximum: return on_floats ? "kt_fmax({}, {})" : "kt_max({}, {})";
    case Op::Pow: return "pow({}, {})";
    case Op::Hash: return "kt_hash({}, {})";
    case Op::BitAnd: return "{} & {}";
    case Op::BitOr: return "{} | {}";
    case Op::BitXor: return "{} ^ {}";
    case Op::ShiftLeft: return "kt_shift_left({}, {})";
    case Op::ShiftRight: return "kt_shift_right({}, {})";
    case Op::ToKey: return "kt_key_of({})";
    case Op::FromKey: refuse_op(node.op, "a value that reads no data");
    case Op::Less: return "{} < {}";
    case Op::LessEqual: return "{} <= {}";
    case Op::Equal: return "{} == {}";
    case Op::NotEqual: return "{} != {}";
    case Op::And: return "{} && {}";
    case Op::Or: return "{} || {}";
    case Op::Not: return "!{}";
    case Op::Neg: return on_floats ? "-{}" : "kt_sub(0, {})";
    case Op::Abs: return on_floats ? "fabs({})" : "kt_abs({})";
    case Op::Floor: return "floor({})";
    case Op::Round: return "rint({})";
    case Op::Exp: return "exp({})";
    case Op::Log: return "log({})";
    case Op::Log2: return "log2({})";
    case Op::Log10: return "log10({})";
    case Op::Sqrt: return "sqrt({})";
    case Op::Rsqrt: return "1 / sqrt({})";
    case Op::Tanh: return "tanh({})";
    case Op::Erf: return "erf({})";
    case Op::Sin: return "sin({})";
    case Op::Cos: return "cos({})";
    case Op::Select: return "{} ? {} : {}";
    case Op::Cast: break;
  }
  return cast_format(node.type, on_floats);
}

}  // namespace

std::map<NodeId, std::string> define_uniforms(CScope& scope, const Dag& graph,
                                              const std::vector<NodeId>& nodes) {
  std::map<NodeId, std::string> values;
  for (const NodeId id : graph.reachable(nodes)) {
    const Node& node = graph[id];
    if (node.is_known()) {
      const std::string text = constant_text(node);
      values[id] = text.starts_with('-') ? "(" + text + ")" : text;
      continue;
    }
    std::string value;
    if (node.kind == Kind::Map) {
      const auto operand = [&](size_t at) {
        return at < node.operands.size() ? values.at(node.operands[at]) : "";
      };
      value = fmt::format(fmt::runtime(op_format(node, is_float(graph[node.operands[0]].type))),
                          operand(0), operand(1), operand(2));
    } else {
      value = node.kind == Kind::Size ? scope.text(*node.formula) : scope.params[node.ref].name;
    }
    values[id] = scope.names.local("uniform");
    scope.code.define(is_float(node.type) ? "double" : "int64_t", values[id], value);
  }
  std::map<NodeId, std::string> words;
  for (const NodeId id : nodes)
    words[id] = is_float(graph[id].type) ? "kt_bits(" + values.at(id) + ")" : values.at(id);
  return words;
}

}  // namespace kintile::cpu
