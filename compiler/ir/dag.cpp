#include "compiler/ir/dag.h"

#include <array>
#include <tuple>

namespace kintile {
namespace {

constexpr int kMostCountedNodes = 1 << 20;

/// What makes two nodes the same. Floats go by their bits, for NaN and the two zeros.
auto identity(const Node& node) {
  return std::tuple_cat(
      std::tie(node.kind, node.type, node.op, node.operands, node.ref, node.index, node.clipped,
               node.contraction, node.in_block, node.reverse, node.exclusive, node.bound, node.free,
               node.value.integer, node.formula),
      std::tuple(std::bit_cast<uint64_t>(node.value.real)));
}

uint64_t hash_of(const Node& node) {
  uint64_t hash =
      hash_step(static_cast<uint64_t>(node.kind) << 8 | static_cast<uint64_t>(node.op), node.ref);
  hash = hash_step(hash, node.value.integer ^ std::bit_cast<int64_t>(node.value.real));
  for (const NodeId operand : node.operands) hash = hash_step(hash, operand);
  for (const Affine& index : node.index) hash = hash_step(hash, index.constant.value());
  return hash_step(hash, node.free);
}

std::optional<IndexExpr> formula_of(Op op, DType type, const IndexExpr& a, const IndexExpr& b,
                                    const IndexExpr& c) {
  switch (op) {
    case Op::Add: return a + b;
    case Op::Sub: return a - b;
    case Op::Mul: return a * b;
    case Op::FloorDiv: return floor_div(a, b);
    case Op::Mod: return floor_mod(a, b);
    case Op::Minimum: return least(a, b);
    case Op::Maximum: return greatest(a, b);
    case Op::Less: return is_below(a, b);
    case Op::LessEqual: return is_at_most(a, b);
    case Op::Equal: return is_equal(a, b);
    case Op::NotEqual: return negation(is_equal(a, b));
    case Op::And: return both(a, b);
    case Op::Or: return either(a, b);
    case Op::Not: return negation(a);
    case Op::Neg: return 0 - a;
    case Op::Abs: return greatest(a, 0 - a);
    case Op::Select: return choose(a, b, c);
    case Op::ShiftLeft:
    case Op::ShiftRight: {
      constexpr int kLongestShift = 20;
      if (!b.is_constant() || b.value() < 0 || b.value() > kLongestShift) return {};
      const int64_t power = int64_t{1} << b.value();
      return op == Op::ShiftLeft ? a * power : floor_div(a, power);
    }
    case Op::Cast: {
      if (type == DType::Int64) return a;
      if (type == DType::Bool) return negation(is_equal(a, 0));
      const auto [low, high] = limits_of(type);
      return floor_mod(a - low, high - low + 1) + low;
    }
    default: return {};
  }
}

}  // namespace

std::optional<IndexExpr> apply_to_formulas(Op op, DType type,
                                           std::span<const std::optional<IndexExpr>> operands) {
  if (is_float(type) || !std::ranges::all_of(operands, &std::optional<IndexExpr>::has_value))
    return {};
  return formula_of(op, type, *operands[0], *operands[operands.size() > 1 ? 1 : 0],
                    *operands.back());
}

BoxExpr Dag::open_box() const {
  BoxExpr box;
  for (const Var& var : vars) box.push_back({0, var.extent});
  return box;
}

Box Dag::whole_box() const {
  Box box;
  for (const Var& var : vars) box.push_back({0, var.size});
  return box;
}

NodeId Dag::add(Node node) {
  node.has_data = node.kind >= Kind::Read && node.kind != Kind::Map;
  node.has_param = node.kind == Kind::Param;
  node.has_open_size = false;
  node.is_running = node.kind >= Kind::Running;
  node.tree_size = 1;
  node.block_bound = node.in_block ? node.bound : 0;
  // A Reduce may be told to vary with more than its term does.
  if (node.kind != Kind::Reduce)
    node.free = node.kind == Kind::Index || node.kind == Kind::Scan ? bit(node.ref) : 0;
  for (const Affine& index : node.index) node.free |= index.vars();
  std::array<Scalar, 3> values;
  for (size_t at = 0; at < node.operands.size(); ++at) {
    const Node& operand = nodes_[node.operands[at]];
    node.free |= operand.free & ~node.bound;
    node.block_bound |= operand.block_bound & (node.in_block ? ~VarSet{0} : ~node.bound);
    node.has_data |= operand.has_data;
    node.has_param |= operand.has_param;
    node.has_open_size |= operand.has_open_size;
    node.is_running |= operand.is_running && node.kind != Kind::Reduce;
    node.tree_size = std::min(node.tree_size + operand.tree_size, kMostCountedNodes);
    if (at < values.size()) values[at] = operand.value;
  }
  const bool has_value = node.is_uniform() && !node.has_param;
  if (node.kind == Kind::Map) node.value = has_value ? apply(node, values) : Scalar{};
  if (node.kind != Kind::Size) node.formula = has_value ? formula_for(node) : std::nullopt;
  if (node.formula) {
    node.has_open_size = !node.formula->is_constant();
    node.value.integer = node.formula->value();
  }

  const uint64_t hash = hash_of(node);
  for (auto [match, end] = by_hash_.equal_range(hash); match != end; ++match) {
    if (identity(nodes_[match->second]) == identity(node)) return match->second;
  }
  by_hash_.emplace(hash, size());
  nodes_.push_back(std::move(node));
  return size() - 1;
}

std::optional<IndexExpr> Dag::formula_for(const Node& node) const {
  if (is_float(node.type)) return {};
  if (!node.has_open_size) return node.value.integer;
  std::vector<std::optional<IndexExpr>> operands;
  for (const NodeId operand : node.operands) operands.push_back(nodes_[operand].formula);
  return apply_to_formulas(node.op, node.type, operands);
}

NodeId Dag::real(double value) { return add({.value = {.real = value}}); }

NodeId Dag::integer(int64_t value) {
  return add({.type = DType::Int64, .value = {.integer = value}});
}

NodeId Dag::boolean(bool value) { return add({.type = DType::Bool, .value = {.integer = value}}); }

NodeId Dag::index(int var) { return add({.kind = Kind::Index, .type = DType::Int64, .ref = var}); }

NodeId Dag::size_of(const IndexExpr& size, int dim) {
  return add({.kind = Kind::Size, .type = DType::Int64, .ref = dim, .formula = size});
}

NodeId Dag::zero_if_empty(VarSet summed, NodeId sum) {
  NodeId has_terms = kNone;
  for (const int var : Members{summed}) {
    if (vars[var].extent.is_constant()) continue;
    const NodeId filled = map(Op::Less, {integer(0), size_of(vars[var].extent)});
    has_terms = has_terms == kNone ? filled : map(Op::And, {has_terms, filled});
  }
  return has_terms == kNone ? sum : map(Op::Select, {has_terms, sum, real(0)});
}

NodeId Dag::map(Op op, std::vector<NodeId> operands) {
  const Node& first = nodes_[operands[0]];
  if (op == Op::Select && first.is_known()) return operands[first.value.integer != 0 ? 1 : 2];
  if (op == Op::And || op == Op::Or) {
    if (operands[0] == operands[1]) return operands[0];
    for (const int side : {0, 1}) {
      const Node& known = nodes_[operands[side]];
      if (!known.is_known()) continue;
      return (known.value.integer != 0) == (op == Op::And) ? operands[1 - side] : operands[side];
    }
  }
  DType type = is_comparison(op) ? DType::Bool : nodes_[operands.back()].type;
  if (op == Op::ToKey || op == Op::FromKey) type = op == Op::ToKey ? DType::Int64 : DType::F32;
  if (type != DType::Bool) type = is_float(type) ? DType::F32 : DType::Int64;
  const bool constant = std::ranges::all_of(
      operands, [&](NodeId operand) { return nodes_[operand].kind == Kind::Constant; });
  const NodeId id =
      add({.kind = Kind::Map, .type = type, .op = op, .operands = std::move(operands)});
  return constant ? add({.type = type, .value = nodes_[id].value}) : id;
}

NodeId Dag::cast(DType type, NodeId operand) {
  return nodes_[operand].type == type ? operand : round_to(type, operand);
}

NodeId Dag::round_to(DType type, NodeId operand) {
  const NodeId id = add({.kind = Kind::Map, .type = type, .op = Op::Cast, .operands = {operand}});
  if (nodes_[operand].kind != Kind::Constant) return id;
  return add({.type = type, .value = nodes_[id].value});
}

NodeId Dag::reduce(Op op, VarSet bound, NodeId term) {
  const DType type = is_float(nodes_[term].type) ? DType::F32 : DType::Int64;
  return add({.kind = Kind::Reduce, .type = type, .op = op, .operands = {term}, .bound = bound});
}

NodeId Dag::reduce_in_block(Op op, VarSet bound, NodeId term) {
  if (bound == 0) return term;
  return add({.kind = Kind::Reduce,
              .type = DType::Int64,
              .op = op,
              .operands = {term},
              .in_block = true,
              .bound = bound});
}

NodeId Dag::count_in_block(VarSet vars, NodeId condition) {
  return reduce_in_block(Op::Add, vars, cast(DType::Int64, condition));
}

void Dag::rewrite(std::span<NodeId> roots, const std::function<NodeId(NodeId)>& change) {
  std::vector<NodeId> rebuilt(size(), kNone);
  for (const NodeId id : reachable(roots)) {
    std::vector<NodeId> operands = nodes_[id].operands;
    for (NodeId& operand : operands) operand = rebuilt[operand];
    NodeId same = id;
    if (operands != nodes_[id].operands) {
      Node node = nodes_[id];
      node.operands = operands;
      same = node.kind == Kind::Map && node.op != Op::Cast ? map(node.op, operands) : add(node);
    }
    rebuilt[id] = change(same);
    if (const auto label = labels.find(id); label != labels.end()) {
      labels.emplace(rebuilt[id], label->second);
    }
  }
  for (NodeId& root : roots) root = rebuilt[root];
}

NodeId Dag::replace(NodeId root, NodeId from, NodeId to) {
  rewrite({&root, 1}, [&](NodeId id) { return id == from ? to : id; });
  return root;
}

std::vector<NodeId> Dag::reachable(std::span<const NodeId> roots) const {
  std::vector<bool> seen(size());
  for (const NodeId root : roots) seen[root] = true;
  std::vector<NodeId> found;
  for (NodeId id = size(); id-- > 0;) {
    if (!seen[id]) continue;
    found.push_back(id);
    for (const NodeId operand : nodes_[id].operands) seen[operand] = true;
  }
  std::ranges::reverse(found);
  return found;
}

Scalar Dag::apply(const Node& node, std::span<const Scalar> operands) const {
  const DType type = nodes_[node.operands[0]].type;
  if (node.op == Op::Select) return operands[operands[0].integer != 0 ? 1 : 2];
  if (node.op == Op::Cast) return convert(operands[0], type, node.type);
  return apply_op(node.op, type, operands[0], operands[1]);
}

Scalar Dag::evaluate(NodeId id, std::span<const double> params) const {
  if (!nodes_[id].has_param) return nodes_[id].value;
  if (nodes_[id].kind == Kind::Param) return {.real = params[nodes_[id].ref]};
  std::vector<Scalar> values(id + 1);
  for (const NodeId at : reachable({&id, 1})) {
    const Node& node = nodes_[at];
    std::array<Scalar, 3> operands;
    std::ranges::transform(node.operands, operands.begin(),
                           [&](NodeId from) { return values[from]; });
    values[at] = node.kind == Kind::Map ? apply(node, operands) : evaluate(at, params);
  }
  return values[id];
}

bool Dag::is_constant(NodeId id, double value) const {
  return nodes_[id].is_known() &&
         convert(nodes_[id].value, nodes_[id].type, DType::F64).real == value;
}

}  // namespace kintile
