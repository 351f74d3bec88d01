#include "targets/cpu/joins.h"

#include "targets/cpu/dot_products.h"

namespace kintile::cpu {
namespace {

/// An axis that is shorter is worth lengthening even at the price of a copy.
constexpr int64_t kShortAxis = 32;
constexpr int64_t kLongAxis = 128;

bool lies_around(const LayoutInput& input, const Window& window, int inner, int outer) {
  const std::vector<IndexExpr>& steps = input.pipeline.tensors[window.tensor].steps;
  return stride_along(window, steps, outer) ==
         stride_along(window, steps, inner) * input.program.graph.vars[inner].extent;
}

bool lies_around_everywhere(const LayoutInput& input, int inner, int outer) {
  return std::ranges::all_of(input.program.code, [&](const Instruction& instruction) {
    const Window* window = window_of(instruction);
    if (!window) return true;
    const Buffer& buffer = input.program.buffers[window->buffer];
    return plain_axis(buffer, inner) == kNone || plain_axis(buffer, outer) == kNone ||
           lies_around(input, *window, inner, outer);
  });
}

/// Empty unless every index is affine, and they all add up to blocks of one shape from buffers.
std::vector<const Compute*> alike_contractions(const Program& program) {
  std::vector<const Compute*> found;
  for (const Instruction& instruction : program.code) {
    if (instruction.as<Gather>() || instruction.as<SkipUnless>()) return {};
    const auto* compute = instruction.as<Compute>();
    if (!compute || !compute->is_contraction()) continue;
    const auto is_buffered = [&](NodeId side) { return compute->has_operand(side); };
    const auto is_alike = [&](const Compute* other) {
      return compute->kept == other->kept &&
             std::minmax({compute->rows(), compute->cols()}) ==
                 std::minmax({other->rows(), other->cols()}) &&
             (compute->reduced() == other->reduced() ||
              (compute->reduced() & other->reduced()) == 0);
    };
    if (!std::ranges::all_of(program.graph[compute->term].operands, is_buffered) ||
        !std::ranges::all_of(found, is_alike))
      return {};
    found.push_back(compute);
  }
  return found;
}

/// Innermost first: as they lie in a tensor that has them all, or else as the formula lists them.
std::vector<int> in_memory_order(const LayoutInput& input, VarSet vars) {
  std::vector<int> order;
  for (const int var : Members{vars}) {
    if (input.program.graph.vars[var].size != 1) order.insert(order.begin(), var);
  }
  for (const Instruction& instruction : input.program.code) {
    const Window* window = window_of(instruction);
    const auto is_plain = [&](int var) {
      return plain_axis(input.program.buffers[window->buffer], var) != kNone;
    };
    if (!window || !std::ranges::all_of(order, is_plain)) continue;
    std::ranges::stable_sort(order, {}, [&](int var) {
      return std::abs(stride_along(*window, input.pipeline.tensors[window->tensor].strides, var));
    });
    break;
  }
  return order;
}

void link_among(const LayoutInput& input, VarSet vars, Joins& joins) {
  const std::vector<Var>& all = input.program.graph.vars;
  int inner = kNone;
  int64_t length = 1;
  for (const int var : in_memory_order(input, vars)) {
    if (!all[var].extent.is_constant() || all[var].size > kMaxBlockExtent / length) return;
    if (inner != kNone) {
      if (length >= kShortAxis && !lies_around_everywhere(input, inner, var)) return;
      joins.links.emplace_back(inner, var);
    }
    inner = var;
    length *= all[var].size;
    if (length > kLongAxis || has(input.nest.looped | input.nest.distributed, var)) return;
  }
}

}  // namespace

Joins find_joins(const LayoutInput& input, const Cpu& cpu) {
  const Program& program = input.program;
  const std::vector<const Compute*> products = alike_contractions(program);
  Joins joins;
  if (products.empty() || !input.nest.registers.empty()) return joins;
  link_among(input, products[0]->rows(), joins);
  link_among(input, products[0]->cols(), joins);
  // A dot product's word holds neighbours along one variable, and a short part is unrolled.
  VarSet settled = 0;
  for (const Compute* product : products) {
    if (dot_group(program, *product, cpu) > 1) settled |= product->reduced();
    for (const int var : Members{product->reduced()})
      settled |= is_short_inner_part(program.graph.vars[var]) ? product->reduced() : 0;
  }
  for (const Compute* product : products) {
    link_among(input, product->reduced() & ~settled, joins);
    settled |= product->reduced();
  }
  return joins;
}

VarSet outer_members(const Program& program, const Joins& joins, const Compute& compute) {
  if (joins.links.empty() || !compute.has_kernel() || compute.as<Compute::Scan>()) return 0;
  VarSet counted = 0;
  for (const NodeId root : {compute.term, compute.finish()}) {
    for (const NodeId id :
         root == kNone ? std::vector<NodeId>() : formula_nodes(program.graph, compute, root)) {
      if (program.graph[id].kind == Kind::Index) counted |= program.graph[id].free;
    }
  }
  VarSet members = 0;
  for (const auto& link : joins.links) {
    const VarSet both = bit(link.first) | bit(link.second);
    const auto suits = [&](const std::pair<NodeId, int>& operand) {
      if (operand.second == kNone) return true;
      const Buffer& buffer = program.buffers[operand.second];
      return (buffer.vars & both) == 0 ||
             (plain_axis(buffer, link.first) != kNone && plain_axis(buffer, link.second) != kNone);
    };
    if ((is_subset(both, compute.kept) || is_subset(both, compute.reduced())) &&
        (counted & both) == 0 && std::ranges::all_of(compute.operands, suits))
      members |= bit(link.second);
  }
  return members;
}

bool lies_joined(const LayoutInput& input, const Joins& joins, const Window& window,
                 VarSet members) {
  return std::ranges::all_of(joins.links, [&](const auto& link) {
    return !has(members, link.second) || lies_around(input, window, link.first, link.second);
  });
}

}  // namespace kintile::cpu
