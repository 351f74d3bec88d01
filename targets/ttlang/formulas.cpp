#include "targets/ttlang/formulas.h"

#include <cmath>
#include <numbers>

#include "compiler/analysis/affine.h"

namespace kintile::ttlang {
namespace {

using Is = Formula::Kind;

/// Larger formulas of indices would make unreadable text.
constexpr int kLargestTable = 2000;

bool is_leaf(const Formula& formula) {
  return formula.kind <= Is::Uniform || formula.kind == Is::Broadcast;
}

/// Arguments are worked out from the left. `leaves` gets each that is read from a buffer.
int registers_in_order(const Formula& formula, std::map<int, int>& leaves) {
  if (formula.kind == Is::Read) ++leaves[formula.value];
  if (formula.kind == Is::Broadcast) ++leaves[formula.arguments[0].value];
  int most = 1;
  for (int at = 0; !formula.is_for_matrix() && at < std::ssize(formula.arguments); ++at)
    most = std::max(most, at + registers_in_order(formula.arguments[at], leaves));
  return most;
}

/// A block that is used twice keeps its register in between.
int registers(const Formula& formula) {
  std::map<int, int> leaves;
  const int in_order = registers_in_order(formula, leaves);
  return in_order + static_cast<int>(std::ranges::count_if(
                        leaves, [](const auto& leaf) { return leaf.second > 1; }));
}

int size_of(const Formula& formula) {
  int size = 1;
  for (const Formula& argument : formula.arguments) size += size_of(argument);
  return size;
}

/// True if the node stays the same where both variables move by one amount.
bool is_diagonal(const Dag& graph, NodeId id, Frame frame) {
  const Node& node = graph[id];
  const auto is_level = [&](const Affine& form) {
    return form.factor_of(frame.rows) + form.factor_of(frame.cols) == 0;
  };
  if (const std::optional<Affine> form = affine_of(graph, id)) return is_level(*form);
  if (node.kind != Kind::Map) return node.is_uniform();
  if (is_comparison(node.op)) {
    const std::optional<Affine> a = affine_of(graph, node.operands[0]);
    const std::optional<Affine> b = affine_of(graph, node.operands[1]);
    if (a && b) return is_level(a->plus(*b, -1));
  }
  return std::ranges::all_of(node.operands,
                             [&](NodeId operand) { return is_diagonal(graph, operand, frame); });
}

}  // namespace

void FormulaWriter::assign(int value, Formula formula) {
  steps->push_back({.kind = Step::Kind::Evaluate, .value = value, .formula = std::move(formula)});
}

Formula FormulaWriter::stored(Formula formula, const std::string& name) {
  if (formula.kind == Is::Read) return formula;
  const int value = flow_.add({name, formula.frame});
  assign(value, std::move(formula));
  return flow_.read(value);
}

Formula FormulaWriter::reusable(Formula formula) {
  return is_leaf(formula) ? formula : stored(std::move(formula));
}

int FormulaWriter::fetch(DeviceArray array, int depth_of) {
  const int value = flow_.add({.name = array.name,
                               .frame = array.frame,
                               .role = Value::Role::FromReader,
                               .is_bf16 = array.is_bf16,
                               .depth_of = depth_of});
  steps->push_back(
      {Step::Kind::Fetch, array.position, value, static_cast<int>(flow_.arrays.size())});
  flow_.arrays.push_back(std::move(array));
  return value;
}

Formula FormulaWriter::spread(int value, Frame frame) {
  Formula block = flow_.read(value);
  const Frame own = block.frame;
  const auto is_misplaced = [](int var, int wanted) { return var != kNone && var != wanted; };
  if (is_misplaced(own.rows, frame.rows) || is_misplaced(own.cols, frame.cols))
    block = stored({Is::Transpose, own.transposed(), "", {block}},
                   flow_.values[value].name + "_turned");
  return block.frame == frame ? block : Formula{Is::Broadcast, frame, "", {block}};
}

Formula FormulaWriter::binary(const char* op, Formula a, Formula b) {
  constexpr int kLongestFormula = 24;
  const Frame frame = a.frame;
  Formula both{op[1] == 0 ? Is::Infix : Is::Call, frame, op, {std::move(a), std::move(b)}};
  while (registers(both) > kMostRegisters || size_of(both) > kLongestFormula) {
    Formula& larger = *std::ranges::max_element(both.arguments, {}, size_of);
    larger = stored(larger);
  }
  return both;
}

Formula FormulaWriter::merge(Op op, Formula a, Formula b) {
  return binary(op == Op::Add       ? "+"
                : op == Op::Maximum ? "max"
                                    : "min",
                std::move(a), std::move(b));
}

Formula FormulaWriter::reduce(Op op, Formula term, Frame kept) {
  if (term.frame == kept) return term;
  if (op == Op::Minimum) return call("neg", stored(reduce(Op::Maximum, call("neg", term), kept)));
  ++flow_.reductions;
  return {Is::Reduce, kept, op == Op::Add ? "reduce_sum" : "reduce_max", {stored(std::move(term))}};
}

Formula FormulaWriter::without_padding(Formula term, VarSet vars) {
  for (const int var : Members{vars & shapes_.ragged}) {
    const int valid = fetch(
        {DeviceArray::Kind::Valid, graph_.vars[var].name + "_valid", term.frame.only(bit(var))},
        kNone);
    const Formula limit = spread(valid, term.frame);
    term = binary("min", binary("max", term, call("neg", limit)), limit);
  }
  return term;
}

Formula FormulaWriter::write(NodeId root, Frame frame, const std::map<NodeId, int>& operands) {
  frame_ = frame;
  operands_ = &operands;
  written_.clear();
  uses_.clear();
  for (std::vector<NodeId> open{root}; !open.empty();) {
    const NodeId id = open.back();
    open.pop_back();
    if (++uses_[id] == 1 && graph_[id].has_data && !operands.contains(id))
      open.insert(open.end(), graph_[id].operands.begin(), graph_[id].operands.end());
  }
  return node(root, {});
}

bool FormulaWriter::may_make_nan(NodeId id) const {
  std::set<NodeId> seen;
  for (std::vector<NodeId> open{id}; !open.empty();) {
    const NodeId at = open.back();
    open.pop_back();
    const Node& own = graph_[at];
    if (!own.has_data || own.kind != Kind::Map || operands_->contains(at) ||
        !seen.insert(at).second)
      continue;
    if (own.op == Op::Div || own.op == Op::Pow || (own.op >= Op::Log && own.op <= Op::Rsqrt))
      return true;
    open.insert(open.end(), own.operands.begin(), own.operands.end());
  }
  return false;
}

Formula FormulaWriter::node(NodeId id, const Branches& branches) {
  const Node& own = graph_[id];
  if (own.is_known()) {
    const double number =
        is_float(own.type) ? own.value.real : static_cast<double>(own.value.integer);
    return constant(own.type != DType::Bool ? number : number != 0 ? inf : -inf, frame_);
  }
  if (own.is_uniform()) return {.kind = Is::Uniform, .frame = frame_, .value = id};
  // Past this depth of selects, each level would double the formula.
  constexpr size_t kMostBranches = 4;
  const std::pair key(id,
                      may_make_nan(id) && branches.size() <= kMostBranches ? branches : Branches());
  if (const auto known = written_.find(key); known != written_.end()) return known->second;
  if (!own.has_data) return written_[key] = table(id);
  if (operands_->contains(id)) return written_[key] = spread(operands_->at(id), frame_);
  Formula formula = elementwise(own, key.second);
  return uses_[id] > 1 ? written_[key] = reusable(formula) : formula;
}

Formula FormulaWriter::table(NodeId id) {
  const Node& own = graph_[id];
  DeviceArray array{DeviceArray::Kind::Table, own.type == DType::Bool ? "mask" : "table",
                    frame_.only(own.free), own.free & ~shapes_.tile_vars};
  array.node = id;
  array.is_diagonal = array.frame.rows != kNone && array.frame.cols != kNone &&
                      (own.free & shapes_.ragged) == 0 && own.tree_size <= kLargestTable &&
                      is_diagonal(graph_, id, array.frame);
  const double elements =
      volume(graph_.whole_box(), own.free & ~(array.is_diagonal ? bit(array.frame.cols) : 0));
  if (own.tree_size > kLargestTable)
    refusal =
        cannot("work out a formula of indices that has more than {} operations", kLargestTable);
  if (elements > kMostTableElements) {
    refusal = cannot(
        "take a mask or another formula of indices as a table of {:.0f} elements; the limit is "
        "{:.0f}",
        elements, kMostTableElements);
  }
  return spread(fetch(array, kNone), frame_);
}

Formula FormulaWriter::guarded(Formula operand, const Branches& branches) {
  for (const auto& [condition, holds] : operand.kind == Is::Constant ? Branches() : branches) {
    const Formula one = constant(1, frame_);
    operand = select(node(condition, {}), holds ? operand : one, holds ? one : operand);
  }
  return operand;
}

Formula FormulaWriter::select(Formula condition, Formula taken, Formula other) {
  const auto is_lowest = [](const Formula& side) {
    return side.kind == Is::Constant && side.number == -inf;
  };
  if (is_lowest(other)) return binary("min", std::move(taken), std::move(condition));
  if (is_lowest(taken)) return binary("min", std::move(other), call("neg", condition));
  condition = reusable(std::move(condition));
  Formula left = binary("min", std::move(taken), condition);
  return binary("max", std::move(left), binary("min", std::move(other), call("neg", condition)));
}

Formula FormulaWriter::compare(const char* op, Formula a, Formula b) {
  return scaled(binary("-", binary(op, std::move(a), std::move(b)), constant(0.5, frame_)), inf);
}

Formula FormulaWriter::power(const Node& map, const Branches& branches) {
  constexpr double kLargestExponent = 64;
  const Node& base = graph_[map.operands[0]];
  const Node& exponent = graph_[map.operands[1]];
  if (base.is_known() && base.value.real > 0)
    return call("exp", scaled(node(map.operands[1], branches), std::log(base.value.real)));
  const double halves = std::abs(2 * exponent.value.real);
  if (!exponent.is_known() || halves != std::floor(halves) || halves > 2 * kLargestExponent) {
    refusal = cannot(
        "run pow, unless its base is a positive constant, or its exponent a constant "
        "multiple of 0.5 up to {}",
        kLargestExponent);
    return constant(0, frame_);
  }
  Formula square = reusable(guarded(node(map.operands[0], branches), branches));
  std::optional<Formula> product;
  const auto multiply = [&](const Formula& factor) {
    product = product ? binary("*", *product, factor) : factor;
  };
  if (static_cast<int>(halves) % 2 == 1) multiply(call("sqrt", square));
  for (int left = static_cast<int>(halves) / 2; left > 0; left /= 2) {
    if (left % 2 == 1) multiply(square);
    if (left > 1) square = stored(call("square", square));
  }
  if (!product) return constant(1, frame_);
  return exponent.value.real < 0 ? call("recip", *product) : *product;
}

/// Abramowitz and Stegun's formula 7.1.26, whose error is below 1.5e-7.
Formula FormulaWriter::erf(Formula x) {
  constexpr std::array kCoefficients{-1.453152027, 1.421413741, -0.284496736, 0.254829592};
  x = reusable(std::move(x));
  const Formula t =
      stored(call("recip", binary("+", scaled(call("abs", x), 0.3275911), constant(1, frame_))));
  Formula tail = scaled(t, 1.061405429);
  for (const double coefficient : kCoefficients)
    tail = binary("*", binary("+", tail, constant(coefficient, frame_)), t);
  tail = binary("*", tail, call("exp", call("neg", call("square", x))));
  return binary("*", binary("+", call("neg", tail), constant(1, frame_)), call("sign", x));
}

Formula FormulaWriter::elementwise(const Node& map, const Branches& branches) {
  if (map.op == Op::Pow) return power(map, branches);
  std::vector<Formula> of;
  for (const NodeId operand : map.operands) {
    Branches inner = branches;
    if (map.op == Op::Select && !of.empty()) inner.emplace_back(map.operands[0], of.size() == 1);
    // Guards read the condition too.
    if (map.op == Op::Select && of.empty() &&
        (may_make_nan(map.operands[1]) || may_make_nan(map.operands[2])))
      ++uses_[operand];
    of.push_back(node(operand, inner));
  }
  switch (map.op) {
    case Op::Add: return binary("+", of[0], of[1]);
    case Op::Sub: return binary("-", of[0], of[1]);
    case Op::Mul: return binary("*", of[0], of[1]);
    case Op::Div: return binary("/", of[0], guarded(of[1], branches));
    case Op::Minimum:
    case Op::And: return binary("min", of[0], of[1]);
    case Op::Maximum:
    case Op::Or: return binary("max", of[0], of[1]);
    case Op::Less: return compare("lt", of[0], of[1]);
    case Op::LessEqual: return call("neg", compare("gt", of[0], of[1]));
    case Op::Equal: return compare("eq", of[0], of[1]);
    case Op::NotEqual: return compare("ne", of[0], of[1]);
    case Op::Not:
    case Op::Neg: return call("neg", of[0]);
    case Op::Abs: return call("abs", of[0]);
    case Op::Floor: return call("floor", of[0]);
    case Op::Exp: return call("exp", of[0]);
    case Op::Log: return call("log", guarded(of[0], branches));
    case Op::Log2: return scaled(call("log", guarded(of[0], branches)), std::numbers::log2e);
    case Op::Log10: return scaled(call("log", guarded(of[0], branches)), std::numbers::log10e);
    case Op::Sqrt: return call("sqrt", guarded(of[0], branches));
    case Op::Rsqrt: return call("rsqrt", guarded(of[0], branches));
    case Op::Tanh: return call("tanh", of[0]);
    case Op::Erf: return erf(of[0]);
    case Op::Sin: return call("sin", of[0]);
    case Op::Cos: return call("cos", of[0]);
    case Op::Select: return select(of[0], of[1], of[2]);
    case Op::Cast:
      if (graph_[map.operands[0]].type == DType::Bool)
        return map.type == DType::Bool ? of[0] : call("relu", call("sign", of[0]));
      if (map.type == DType::Bool) return compare("ne", of[0], constant(0, frame_));
      if (map.type == DType::F32) return of[0];
      if (map.type == DType::BF16)
        return {Is::Cast, frame_, "float32", {{Is::Cast, frame_, "bfloat16", {of[0]}}}};
      break;
    case Op::FloorDiv:
    case Op::Mod:
    case Op::Pow:
    case Op::Hash:
    case Op::BitAnd:
    case Op::BitOr:
    case Op::BitXor:
    case Op::ShiftLeft:
    case Op::ShiftRight:
    case Op::Round:
    case Op::ToKey:
    case Op::FromKey: break;
  }
  refusal = cannot("run '{}' on data", op_name(map.op));
  return of[0];
}

}  // namespace kintile::ttlang
