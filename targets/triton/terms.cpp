#include "targets/triton/terms.h"

#include <cmath>
#include <numbers>

#include "compiler/analysis/intervals.h"

namespace kintile::triton {
namespace {

/// A longer expression gets a name.
constexpr size_t kLongestInline = 60;

Term literal(DType type, Scalar value) {
  if (type == DType::Bool)
    return {value.integer != 0 ? "tl.full([], 1, tl.int1)" : "tl.full([], 0, tl.int1)", type};
  if (!is_float(type)) {
    const double reach = KernelScope::reach(value.integer);
    if (reach > KernelScope::kLargestReach)
      return {fmt::format("tl.full([], {}, tl.int64)", value.integer), DType::Int64};
    return {std::to_string(value.integer), DType::Int64, 0, value.integer >= 0, true, reach};
  }
  if (type == DType::F64)
    return {fmt::format("tl.full([], {}, tl.float64)", float_literal(value.real)), type};
  // Triton reads a number beyond f32's normal ones as f64, and drops the sign of a zero.
  const auto single = static_cast<float>(value.real);
  if (single == 0 && std::signbit(single)) return {"(tl.zeros([], tl.float32) * -1.0)"};
  const std::string text =
      float_literal(std::abs(single) > 1e38 || std::abs(single) < 1e-37 ? single : value.real);
  if (std::fpclassify(single) == FP_SUBNORMAL)
    return {fmt::format("tl.full([], {}, tl.float32)", text)};
  return {text, DType::F32, 0, !text.starts_with('-'), true};
}

/// One that ends in a bracket is a call. As dsl/scalar.cpp has it.
const char* format_of(Op op, bool on_floats) {
  switch (op) {
    case Op::Add: return "{} + {}";
    case Op::Sub: return "{} - {}";
    case Op::Mul: return "{} * {}";
    case Op::Div: return "{} / {}";
    case Op::FloorDiv: return on_floats ? "_float_floor_div({}, {})" : "_floor_div({}, {})";
    case Op::Mod: return on_floats ? "_float_mod({}, {})" : "_mod({}, {})";
    case Op::Minimum: return on_floats ? "_minimum({}, {})" : "tl.minimum({}, {})";
    case Op::Maximum: return on_floats ? "_maximum({}, {})" : "tl.maximum({}, {})";
    case Op::Pow: return "_pow({}, {})";
    case Op::Hash: return "_hash({}, {})";
    case Op::Less: return "{} < {}";
    case Op::LessEqual: return "{} <= {}";
    case Op::Equal: return "{} == {}";
    case Op::NotEqual: return "{} != {}";
    case Op::BitAnd:
    case Op::And: return "{} & {}";
    case Op::BitOr:
    case Op::Or: return "{} | {}";
    case Op::Not: return "~{}";
    // Triton's minus sign subtracts from zero, which never gives a negative zero.
    case Op::Neg: return on_floats ? "{} * -1.0" : "-{}";
    case Op::Abs: return "tl.abs({})";
    case Op::Floor: return "tl.floor({})";
    case Op::Exp: return "tl.exp({})";
    case Op::Log: return "tl.log({})";
    case Op::Log2: return "tl.log2({})";
    case Op::Log10: return "_log10({})";
    case Op::Sqrt: return "tl.sqrt({})";
    case Op::Rsqrt: return "tl.rsqrt({})";
    case Op::Tanh: return "_tanh({})";
    case Op::Erf: return "tl.erf({})";
    case Op::Sin: return "tl.sin({})";
    case Op::Cos: return "tl.cos({})";
    case Op::Select: return "tl.where({}, {}, {})";
    case Op::Round: return "_round({})";
    case Op::BitXor: return "{} ^ {}";
    case Op::ShiftLeft: return "_shift_left({}, {})";
    case Op::ShiftRight: return "_shift_right({}, {})";
    case Op::ToKey: return "_to_key({})";
    case Op::FromKey: return "_from_key({})";
    case Op::Cast: break;
  }
  refuse_op(op, "operands that need no conversion");
}

/// For f32, where Triton's own operation is an approximation.
const char* exact_format_of(Op op) {
  if (op == Op::Div) return "tl.div_rn({}, {})";
  if (op == Op::Sqrt) return "tl.sqrt_rn({})";
  return op == Op::Exp ? "_exp({})" : nullptr;
}

bool is_narrow_float(DType type) { return is_float(type) && element_bytes(type) < 4; }

bool may_be_product(const Dag& graph, NodeId id) {
  if (!graph.is_map(id, Op::Select)) return graph.is_map(id, Op::Mul);
  return may_be_product(graph, graph[id].operands[1]) ||
         may_be_product(graph, graph[id].operands[2]);
}

Term formatted(std::string_view format, DType type, const std::vector<Term>& operands) {
  Term result{"", type, 0, format.ends_with(')')};
  std::array<std::string, 3> texts;
  for (size_t at = 0; at < operands.size(); ++at) {
    const bool is_receiver = format.starts_with("{}.");
    texts[at] = result.is_atom && !is_receiver ? operands[at].text : operands[at].atom();
    result.vars |= operands[at].vars;
  }
  result.text = fmt::format(fmt::runtime(format), texts[0], texts[1], texts[2]);
  return result;
}

}  // namespace

TermPrinter::TermPrinter(KernelScope& scope) : scope_(scope) {
  for (const StageOutput& output : scope.source.outputs) {
    const DType type = scope.plan.pipeline.tensors[output.tensor].type;
    has_short_results_ |= is_float(type) && element_bytes(type) == 2;
  }
  has_short_results_ &= element_bytes(scope.plan.problem.float_type) == 2;
}

void TermPrinter::begin(Axes axes, std::map<NodeId, Term> operands) {
  axes_ = std::move(axes);
  known_ = std::move(operands);
}

Term TermPrinter::print(NodeId id) {
  if (const auto found = known_.find(id); found != known_.end()) return found->second;
  Term term = print_new(id);
  if (term.text.size() > kLongestInline) {
    const auto label = graph_.labels.find(id);
    const std::string name =
        scope_.names.fresh(label == graph_.labels.end() ? "t" : label->second.name);
    scope_.code.define(name, term.text);
    term.text = name;
    term.is_atom = true;
  }
  return known_[id] = term;
}

Term TermPrinter::print_new(NodeId id) {
  const Node node = graph_[id];
  if (node.is_known()) return literal(is_float(node.type) ? DType::F32 : node.type, node.value);
  if (node.is_uniform()) {
    const Term exact = print_uniform(id);
    return is_float(node.type) ? converted(exact, DType::F32) : exact;
  }
  if (node.kind != Kind::Index) return print_map(id);
  const Axes own = scope_.axes_of(bit(node.ref));
  return {KernelScope::aligned(scope_.lanes[node.ref].index, own, axes_),
          DType::Int64,
          set_of(own),
          true,
          false,
          1};
}

/// A float is worked out in f64.
Term TermPrinter::print_uniform(NodeId id) {
  const Node node = graph_[id];
  if (node.is_known()) return literal(is_float(node.type) ? DType::F64 : node.type, node.value);
  if (node.kind == Kind::Param) return {scope_.module.params[node.ref], DType::F64};
  if (node.formula) {
    const std::string text = scope_.text(*node.formula);
    const bool is_name = identifiers_in(text).contains(text);
    if (node.type == DType::Bool) return {fmt::format("({}) != 0", text), node.type, 0, false};
    const bool is_truth = node.kind == Kind::Map && node.op == Op::Cast;
    if (is_truth)
      return {fmt::format("tl.cast({}, INDEX)", text), DType::Int64, 0, true, false,
              KernelScope::reach(*node.formula)};
    return {text,
            DType::Int64,
            0,
            is_name,
            false,
            is_name ? 1 : std::min(KernelScope::reach(*node.formula), KernelScope::kLargestReach)};
  }
  if (const auto found = uniforms_.find(id); found != uniforms_.end()) return found->second;
  std::vector<Term> operands;
  for (const NodeId operand : node.operands) operands.push_back(print_uniform(operand));
  Term term;
  if (node.op == Op::Cast) {
    term = converted(operands[0], node.type);
    if (is_float(node.type)) term = converted(term, DType::F64);
  } else {
    term = apply(node.op, operands);
  }
  const std::string name = scope_.names.fresh("factor");
  scope_.uniforms.define(name, term.text);
  return uniforms_[id] = {name, term.type, 0, true, false, term.reach};
}

Term TermPrinter::print_map(NodeId id) {
  const Node node = graph_[id];
  if (node.op == Op::Cast) {
    const std::optional<Term> direct =
        node.type == DType::F32 ? index_as_float(node.operands[0]) : std::nullopt;
    Term operand = direct ? *direct : print(node.operands[0]);
    // A GPU converts 64 bits far more slowly than 32.
    if (is_float(node.type) && operand.type == DType::Int64 && operand.reach == inf &&
        widest_interval(graph_, node.operands[0]).is_inside(INT32_MIN, INT32_MAX))
      operand = converted(operand, DType::Int32);
    return node.type == DType::Int64 && operand.reach < inf ? operand
                                                            : converted(operand, node.type);
  }
  if (const std::optional<Term> quick =
          has_short_results_ ? print_for_short_results(id) : std::nullopt)
    return *quick;
  std::vector<Term> operands;
  for (const NodeId operand : node.operands) operands.push_back(plain(print(operand)));
  // What is subtracted from each of a row's products may be their maximum.
  if (node.op == Op::Sub && is_float(node.type) && graph_[node.operands[1]].has_data &&
      graph_[node.operands[1]].free != node.free && may_be_product(graph_, node.operands[0])) {
    operands[0] = formatted("_rounded({})", DType::F32, {as_float(operands[0])});
  }
  return apply(node.op, operands);
}

/// Converting each side of a difference takes a row and a column of conversions, not a block.
std::optional<Term> TermPrinter::index_as_float(NodeId id) {
  const Node node = graph_[id];
  if (node.kind != Kind::Map || node.has_data || node.is_uniform() || node.type != DType::Int64)
    return {};
  if (node.op == Op::Abs) {
    const std::optional<Term> inner = index_as_float(node.operands[0]);
    return inner && print(id).reach < inf ? std::optional(apply(Op::Abs, {*inner})) : std::nullopt;
  }
  if (node.op != Op::Sub) return {};
  const std::vector sides{print(node.operands[0]), print(node.operands[1])};
  const auto is_exact = [](const Term& side) { return side.reach <= 4 && side.vars != 0; };
  if (!std::ranges::all_of(sides, is_exact) || sides[0].vars == sides[1].vars) return {};
  return formatted("_float_difference({}, {})", DType::F32, sides);
}

bool TermPrinter::is_positive(NodeId id, bool may_be_zero) const {
  const Node& node = graph_[id];
  if (node.is_known()) {
    const double value = is_float(node.type) ? static_cast<float>(node.value.real)
                                             : static_cast<double>(node.value.integer);
    return value > 0 && std::isfinite(value);
  }
  if (node.formula) return (*node.formula - (may_be_zero ? 0 : 1)).never_negative();
  if (node.kind != Kind::Map) return false;
  const NodeId a = node.operands[0];
  const NodeId b = node.operands.back();
  if (node.op == Op::Cast || node.op == Op::Sqrt) return is_positive(a, may_be_zero);
  if (node.op == Op::Rsqrt) return is_positive(a, true);
  if (node.op == Op::Mul) return is_positive(a, may_be_zero) && is_positive(b, may_be_zero);
  return node.op == Op::Div && is_positive(a, may_be_zero) && is_positive(b, true);
}

Term TermPrinter::scaled(Term term, NodeId scale) {
  const bool is_moderate = term.is_moderate;
  const NodeId own = std::exchange(term.scale, kNone);
  term = as_float(term);
  term.scale = own == kNone ? scale : graph_.map(Op::Mul, {own, scale});
  term.is_moderate = is_moderate;
  return term;
}

/// Scales fold into each other and into `exp2`, and a row's divisor is inverted once.
std::optional<Term> TermPrinter::print_for_short_results(NodeId id) {
  const Node node = graph_[id];
  if (node.type != DType::F32) return {};
  const NodeId a = node.operands[0];
  const NodeId b = node.operands.back();
  if (node.op == Op::Exp) return print_exp2(a);
  if (node.op == Op::Tanh) {
    Term result = formatted("_short_tanh({}, ON_NVIDIA)", DType::F32, {as_float(print(a))});
    result.is_moderate = true;
    return result;
  }
  if (node.op == Op::Mul || node.op == Op::Div) {
    const NodeId moving = node.op == Op::Mul && graph_[a].is_uniform() ? b : a;
    const NodeId fixed = moving == a ? b : a;
    if (graph_[fixed].is_uniform() && print(moving).is_moderate)
      return scaled(print(moving),
                    node.op == Op::Mul ? fixed : graph_.map(Op::Div, {graph_.real(1), fixed}));
    if (node.op == Op::Mul || print(b).vars == (print(a).vars | print(b).vars)) return {};
    return apply(Op::Mul,
                 {plain(print(a)), apply(Op::Div, {literal(DType::F32, {1}), plain(print(b))})});
  }
  if (node.op != Op::Select) return {};
  // A mask's infinity, or its zero, is the same under any positive scale.
  const size_t side = graph_[b].is_known() ? 1 : 2;
  const Node other = graph_[node.operands[3 - side]];
  if (!other.is_known() || (other.value.real != 0 && !std::isinf(other.value.real))) return {};
  std::vector operands{print(a), print(node.operands[1]), print(b)};
  const NodeId scale = std::exchange(operands[side].scale, kNone);
  if (!operands[side].is_moderate || (scale != kNone && !is_positive(scale))) return {};
  Term result = apply(Op::Select, operands);
  result.scale = scale;
  result.is_moderate = true;
  return result;
}

Term TermPrinter::print_exp2(NodeId exponent) {
  const NodeId log2e = graph_.real(std::numbers::log2e);
  const std::vector<NodeId> sides = graph_[exponent].operands;
  if (graph_.is_map(exponent, Op::Sub) && !known_.contains(exponent) &&
      print(sides[0]).is_moderate) {
    Term score = scaled(print(sides[0]), log2e);
    const Term factor = print(std::exchange(score.scale, kNone));
    return formatted("_shifted_exp2({}, {}, {})", DType::F32,
                     {score, factor, converted(print(sides[1]), DType::F32)});
  }
  return formatted("tl.exp2({})", DType::F32, {plain(scaled(print(exponent), log2e))});
}

Term TermPrinter::plain(const Term& term) {
  if (term.scale == kNone) return term;
  return formatted("{} * {}", DType::F32, {term, print(term.scale)});
}

Term TermPrinter::as_float(const Term& term) {
  return is_narrow_float(term.type) ? converted(term, DType::F32) : plain(term);
}

Term TermPrinter::converted(const Term& given, DType type) {
  Term term = plain(given);
  if (term.is_literal)
    term = {fmt::format("tl.full([], {}, {})", term.text, triton_type(term.type)), term.type};
  if (term.type == type && term.reach == inf) return term;
  if (type == DType::Bool) return formatted("{} != 0", type, {as_float(term)});
  if (is_float(term.type) && !is_float(type))
    return formatted(fmt::format("_to_integer({{}}, {})", triton_type(type)), type,
                     {as_float(term)});
  // The narrow types convert to and from f32 alone.
  if ((is_narrow_float(type) || is_narrow_float(term.type)) && type != DType::F32)
    term = converted(term, DType::F32);
  if (term.type == DType::F8E4M3) return formatted("_from_e4m3({})", type, {term});
  if (term.type == DType::F8E5M2) return formatted("_from_e5m2({})", type, {term});
  if (is_float(type) && element_bytes(type) == 1) {
    const auto [fraction_bits, bias, largest, overflow] = byte_float(type);
    return formatted(
        fmt::format("_to_byte_float({{}}, {}, {}, {}, {})", fraction_bits, bias, largest, overflow),
        type, {term});
  }
  if (type == DType::BF16) return formatted("_to_bf16({})", type, {term});
  return formatted(fmt::format("{{}}.to({})", triton_type(type)), type, {term});
}

Term TermPrinter::spread(const Term& term) {
  if (term.is_literal)
    return {
        fmt::format("tl.full({}, {}, {})", scope_.shape(axes_), term.text, triton_type(term.type)),
        term.type, set_of(axes_)};
  if (term.vars == set_of(axes_)) return term;
  Term result = term;
  result.text = fmt::format("tl.broadcast_to({}, {})", term.text, scope_.shape(axes_));
  result.vars = set_of(axes_);
  result.is_atom = true;
  return result;
}

Term TermPrinter::or_identity(const Term& term, const std::vector<std::string>& conditions,
                              VarSet vars, Op op) {
  if (conditions.empty()) return term;
  const bool keeps_scale = term.scale != kNone && is_positive(term.scale);
  Term own = keeps_scale ? term : plain(term);
  own.scale = kNone;
  const DType type = is_float(own.type) ? DType::F32 : DType::Int64;
  const Term holds{join(conditions, " & "), DType::Bool, vars};
  Term result = apply(Op::Select, {holds, own, literal(type, identity_of(op, type))});
  result.scale = keeps_scale ? term.scale : kNone;
  return result;
}

Term TermPrinter::reduced(const Term& term, VarSet vars, Op op) {
  // An extreme is scaled once, not in each of its terms.
  const NodeId scale =
      op != Op::Add && term.scale != kNone && is_positive(term.scale) ? term.scale : kNone;
  Term own = term;
  if (scale != kNone) own.scale = kNone;
  own = spread(own.is_literal       ? own
               : is_float(own.type) ? as_float(own)
                                    : converted(own, DType::Int64));
  const char* function = op == Op::Add         ? "tl.sum"
                         : !is_float(own.type) ? (op == Op::Maximum ? "tl.max" : "tl.min")
                         : op == Op::Maximum   ? "_max"
                                               : "_min";
  for (size_t axis = axes_.size(); axis-- > 0;) {
    if (has(vars, axes_[axis]))
      own = {fmt::format("{}({}, {})", function, own.text, axis), own.type};
  }
  own.vars = set_of(axes_) & ~vars;
  own.scale = scale;
  return plain(own);
}

Term TermPrinter::apply(Op op, const std::vector<Term>& given) {
  std::vector<Term> operands = given;
  const DType type = operands.back().type;
  if (type == DType::Bool) return formatted(format_of(op, false), type, operands);
  if (op == Op::ToKey || op == Op::FromKey) {
    const auto [from, to] =
        op == Op::ToKey ? std::pair(DType::F32, DType::Int64) : std::pair(DType::Int32, DType::F32);
    return formatted(format_of(op, false), to, {converted(operands[0], from)});
  }
  if (!is_float(type)) return apply_to_integers(op, std::move(operands));
  DType result = DType::F32;
  for (Term& operand : operands) {
    if (operand.type == DType::F64) result = DType::F64;
    if (is_float(operand.type)) operand = as_float(operand);
    if (op == Op::Pow || op == Op::Mod || op == Op::FloorDiv)
      operand = converted(operand, operand.type);
  }
  const char* exact = has_short_results_ || result == DType::F64 ? nullptr : exact_format_of(op);
  const Term term = formatted(exact ? exact : format_of(op, true),
                              is_comparison(op) ? DType::Bool : result, operands);
  return is_comparison(op) && term.vars == 0 ? formatted("_mask({})", DType::Bool, {term}) : term;
}

/// Index arithmetic stays in the index type for as long as it cannot overflow.
Term TermPrinter::apply_to_integers(Op op, std::vector<Term> operands) {
  const std::span numbers = std::span(operands).subspan(op == Op::Select ? 1 : 0);
  const Term& a = numbers.front();
  const Term& b = numbers.back();
  double reach = std::max(a.reach, b.reach);
  if (op == Op::Add || op == Op::Sub) reach = a.reach + b.reach;
  if (op == Op::Mul) reach = std::max(reach, a.reach * b.reach * KernelScope::kLargestSmallSize);
  const bool needs_64_bits = op == Op::Hash || op == Op::ShiftLeft || op == Op::ShiftRight;
  if (op == Op::BitAnd || op == Op::BitOr || op == Op::BitXor) reach *= 2;
  if (needs_64_bits || !(reach <= KernelScope::kLargestReach)) reach = inf;
  const bool has_int64 = std::ranges::any_of(
      numbers, [](const Term& own) { return own.type == DType::Int64 && own.reach == inf; });
  for (Term& number : numbers) {
    const bool is_promoted = has_int64 && !needs_64_bits && op != Op::FloorDiv && op != Op::Mod;
    if (reach == inf && !is_promoted) number = converted(number, DType::Int64);
    if (number.is_literal && (op == Op::FloorDiv || op == Op::Mod))
      number = {fmt::format("tl.full([], {}, INDEX)", number.text), DType::Int64};
  }
  Term result =
      formatted(format_of(op, false), is_comparison(op) ? DType::Bool : DType::Int64, operands);
  if (!is_comparison(op)) result.reach = reach;
  return result;
}

}  // namespace kintile::triton
