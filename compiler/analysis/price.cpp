#include "compiler/analysis/price.h"

#include <cmath>

#include "compiler/ir/stage.h"

namespace kintile {
namespace {

double count_ops(const Dag& graph, const Compute& compute, NodeId formula,
                 const MachineSpec& machine) {
  double ops = 0;
  for (const NodeId id : formula_nodes(graph, compute, formula)) {
    const bool is_operand = compute.has_operand(id);
    if (!is_operand && takes_an_op(graph, id)) ops += op_cost(machine, graph[id].op);
  }
  return ops;
}

double padded(double extent, int64_t multiple) {
  return std::ceil(extent / static_cast<double>(multiple)) * static_cast<double>(multiple);
}

/// The elements that one operation over `vars` takes the vector engine.
double vector_elements(const VectorSpec& vector, std::span<const int64_t> extents, VarSet vars) {
  const double all = product_of(extents, vars);
  if (vector.square == 0 || all == 0) return padded(all, vector.lanes);
  std::array<double, 2> sides{1, 1};
  for (const int var : Members{vars}) {
    double& shorter = *std::ranges::min_element(sides);
    shorter = std::max(shorter, static_cast<double>(extents[var]));
  }
  return all / (sides[0] * sides[1]) * padded(sides[0], vector.square) *
         padded(sides[1], vector.square);
}

/// The variables of the formula that an Unmasked stands for.
VarSet formula_vars(const Compute& compute) {
  return compute.is_contraction() ? compute.kept : compute.vars();
}

std::map<VarSet, double> ops_by_vars(const Dag& graph, const Compute& compute, NodeId formula,
                                     const MachineSpec& machine) {
  std::map<VarSet, double> ops;
  for (const NodeId id : formula_nodes(graph, compute, formula)) {
    if (!compute.has_operand(id) && takes_an_op(graph, id))
      ops[graph[id].has_data ? formula_vars(compute) : graph[id].free] +=
          op_cost(machine, graph[id].op);
  }
  return ops;
}

/// How many fewer elements the formula takes than if it did all its operations on each.
double elements_saved(const Compute& compute, const Price& price, const VectorSpec& vector,
                      std::span<const int64_t> extents, bool is_unmasked) {
  if (price.masked_ops.empty()) return 0;
  const double each = vector_elements(vector, extents, formula_vars(compute));
  double saved = 0;
  for (const auto& [vars, ops] : price.masked_ops) saved += ops * each;
  for (const auto& [vars, ops] : is_unmasked ? price.unmasked_ops : price.masked_ops)
    saved -= ops * vector_elements(vector, extents, vars);
  return saved;
}

Price price_of(const Program& program, const Compute& compute, const MachineSpec& machine,
               DType operand_type) {
  constexpr double kCarryOps = 12;
  const Dag& graph = program.graph;
  Price price;
  price.result_ops = count_ops(graph, compute, compute.rescale(), machine) +
                     count_ops(graph, compute, compute.finish(), machine);
  if (compute.unmasked && (!compute.is_contraction() || compute.finish() != kNone)) {
    const NodeId formula = compute.is_contraction() ? compute.finish() : compute.term;
    price.masked_ops = ops_by_vars(graph, compute, formula, machine);
    price.unmasked_ops = ops_by_vars(graph, compute, compute.unmasked->formula, machine);
  }
  if (compute.carry() != kNone) price.result_ops += kCarryOps + op_cost(machine, Op::Div);
  if (!compute.is_contraction()) {
    const bool rounds_term = compute.term_out() != kNone &&
                             program.buffers[compute.term_out()].type != graph[compute.term].type;
    if (const auto* scan = compute.as<Compute::Scan>()) {
      price.term_ops =
          count_ops(graph, compute, compute.term, machine) + 1 +
          (scan->decay == kNone ? 0 : count_ops(graph, compute, scan->decay, machine) + 1);
      return price;
    }
    const double reduction = (compute.reduced() != 0 ? 1 : 0) + (rounds_term ? 1 : 0);
    price.term_ops = std::max(count_ops(graph, compute, compute.term, machine) + reduction, 1.0);
    return price;
  }
  const auto type_of = [&](NodeId side) {
    const auto operand = std::ranges::find(compute.operands, side, &std::pair<NodeId, int>::first);
    const DType type =
        operand == compute.operands.end() ? DType::F32 : program.buffers[operand->second].type;
    return type == DType::UInt8 ? DType::Int8 : type;
  };
  const std::vector<NodeId>& sides = graph[compute.term].operands;
  const DType type = type_of(sides[0]);
  const bool narrow =
      type == type_of(sides[1]) && (type == operand_type || element_bytes(type) == 1);
  price.rate = contraction_rate(machine, narrow ? type : DType::F32);
  for (const NodeId side : sides) {
    if (compute.has_operand(side)) continue;
    price.side_ops += count_ops(graph, compute, side, machine);
    price.side_vars |= graph[side].free;
  }
  price.engine = price.rate.engine;
  return price;
}

}  // namespace

bool takes_an_op(const Dag& graph, NodeId id) {
  const Node& node = graph[id];
  if (node.kind != Kind::Map || node.is_uniform()) return false;
  const DType from = graph[node.operands[0]].type;
  if (node.op == Op::Cast && node.type == DType::Int64 && !is_float(from) && from != DType::Bool)
    return false;
  return node.has_data || !std::has_single_bit(node.free) ||
         !is_short_inner_part(graph.vars[*Members{node.free}]);
}

double op_cost(const MachineSpec& machine, Op op) {
  constexpr double kHashOps = 18;
  if (op == Op::Hash) return kHashOps;
  return is_transcendental(op) ? machine.vector.transcendental_ops : 1;
}

Prices::Prices(const Program& program, const MachineSpec& machine, DType operand_type) {
  for (const Instruction& instruction : program.code) {
    const auto* compute = instruction.as<Compute>();
    if (!compute) continue;
    by_id_.resize(std::max<size_t>(by_id_.size(), compute->id + 1));
    by_id_[compute->id] = price_of(program, *compute, machine, operand_type);
  }
}

double scattered_elements(const Program& program, const Compute& compute,
                          std::span<const int64_t> extents) {
  const double results = product_of(extents, compute.kept);
  const double depth = product_of(extents, compute.reduced());
  const double landing =
      results * depth /
      static_cast<double>(program.graph.vars[compute.as<Compute::Scatter>()->into].size);
  return results + landing + product_of(extents, program.buffers[compute.operands[0].second].vars);
}

double compute_cycles(const Program& program, const Compute& compute, const Price& price,
                      const MachineSpec& machine, std::span<const int64_t> extents,
                      bool is_unmasked) {
  const auto bytes_of = [&](int buffer) {
    if (buffer == kNone) return 0.0;
    const Buffer& block = program.buffers[buffer];
    return product_of(extents, block.vars) * static_cast<double>(element_bytes(block.type));
  };
  double bytes = bytes_of(compute.out) + bytes_of(compute.term_out()) + bytes_of(compute.carry());
  for (const auto& [node, buffer] : compute.operands) bytes += bytes_of(buffer);

  const int64_t lanes = machine.vector.lanes;
  const double results = product_of(extents, compute.kept);
  const double depth = product_of(extents, compute.reduced());
  const double saved = elements_saved(compute, price, machine.vector, extents, is_unmasked);
  double cycles = vector_cycles(
      machine, vector_elements(machine.vector, extents, compute.kept) * price.result_ops -
                   (compute.is_contraction() ? saved : 0));
  if (compute.is_contraction()) {
    const ContractionRate& rate = price.rate;
    const double rows = product_of(extents, compute.rows());
    const double cols = product_of(extents, compute.cols());
    const double face = std::min(padded(rows, rate.rows) * padded(cols, rate.cols),
                                 padded(cols, rate.rows) * padded(rows, rate.cols));
    cycles += 2 * results / (rows * cols) * face * padded(depth, rate.depth) /
              rate.sustained_flops_per_cycle;
    cycles += vector_cycles(machine, product_of(extents, price.side_vars) * price.side_ops);
  } else if (const auto* top = compute.as<Compute::Top>()) {
    const auto ranks = static_cast<double>(extents[top->rank]);
    cycles += vector_cycles(machine, results / ranks *
                                         (padded(depth, lanes) + ranks * std::log2(ranks + 1) *
                                                                     static_cast<double>(lanes)));
  } else if (compute.is_scatter()) {
    cycles += vector_cycles(machine, padded(scattered_elements(program, compute, extents), lanes));
  } else {
    const double terms = vector_elements(machine.vector, extents, compute.vars());
    cycles += vector_cycles(machine, std::max(terms * price.term_ops - saved, terms));
  }
  const double startup =
      compute.is_contraction() ? price.rate.startup_cycles : machine.vector.startup_cycles;
  return startup + std::max(cycles, bytes / machine.sram_bytes_per_cycle);
}

double copy_cycles(const MachineSpec& machine, double bytes) {
  return machine.network.issue_cycles + 2 * bytes / machine.sram_bytes_per_cycle;
}

double merge_cycles(const MachineSpec& machine, double elements) {
  constexpr double kBytesEach = 3 * sizeof(float);
  return machine.vector.startup_cycles +
         std::max(vector_cycles(machine, padded(elements, std::max(machine.vector.lanes,
                                                                   machine.vector.square *
                                                                       machine.vector.square))),
                  kBytesEach * elements / machine.sram_bytes_per_cycle);
}

}  // namespace kintile
