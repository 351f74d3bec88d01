#include "cost/bound.h"

#include <kintile/errors.h>

#include <ranges>

#include "compiler/analysis/affine.h"
#include "compiler/analysis/intervals.h"
#include "compiler/analysis/masks.h"
#include "compiler/analysis/price.h"
#include "compiler/analysis/scatter.h"
#include "compiler/fuse/fuse.h"
#include "compiler/lower/online.h"
#include "dsl/arrays.h"

namespace kintile {
namespace {

struct Work {
  double matrix_flops = 0;
  double vector_ops = 0;
  std::vector<double> elements;  ///< That must be read or written, by tensor.
};

/// For each node, a fraction of its elements that no schedule can skip.
std::vector<double> unmasked_fractions(Dag& graph, const std::vector<NodeId>& live) {
  constexpr int kWorkLimit = 20'000;
  std::vector<double> fractions(graph.size(), 1);
  std::map<NodeId, double> by_condition;
  for (const NodeId id : live) {
    if (graph[id].kind != Kind::Reduce) continue;
    const NodeId fully_masked = fully_masked_where(graph, id);
    if (graph[fully_masked].is_uniform()) continue;
    if (!by_condition.contains(fully_masked)) {
      by_condition[fully_masked] =
          unmasked_fraction(graph, fully_masked, graph.whole_box(),
                            std::vector<int64_t>(graph.vars.size(), 1), kWorkLimit, 0);
    }
    for (const NodeId inner : graph.reachable({&id, 1})) {
      if ((graph[inner].free | graph[inner].bound) & graph[fully_masked].free)
        fractions[inner] = std::min(fractions[inner], by_condition[fully_masked]);
    }
  }
  return fractions;
}

/// What makes a side of a contraction from integers: their arithmetic, conversion and scaling. No
/// schedule has fewer of these steps.
std::vector<bool> unpacking_steps(const Dag& graph, const std::vector<NodeId>& live) {
  std::vector<bool> is_side(graph.size());
  std::vector<bool> is_term(graph.size());
  std::vector<bool> steps(graph.size());
  for (const NodeId id : live | std::views::reverse) {
    const Node& node = graph[id];
    if (node.contraction) is_side[node.operands[0]] = is_term[node.operands[0]] = true;
    if (!is_side[id] || node.kind != Kind::Map || node.op == Op::Select) continue;
    const bool is_product = node.op == Op::Mul;
    steps[id] = std::ranges::any_of(node.operands, [&](NodeId operand) {
      const NodeId source =
          is_product && graph.is_map(operand, Op::Cast) ? graph[operand].operands[0] : operand;
      return !is_term[id] && graph[source].type == DType::Int64 && graph[source].has_data;
    });
    for (const NodeId operand : node.operands) is_side[operand] = true;
  }
  return steps;
}

/// Distinct elements that an affine access is sure to touch.
double elements_touched(const Dag& graph, const std::vector<Affine>& index) {
  VarSet counted = 0;
  double elements = 1;
  for (const Affine& form : index) {
    // Variables count together while each steps over the whole reach of the last.
    std::vector<Affine::Term> terms = form.terms;
    std::ranges::sort(terms, {}, [&](const Affine::Term& term) {
      return std::pair(std::abs(term.factor.value()), -graph.vars[term.var].size);
    });
    int64_t reach = 0;
    for (const auto& [var, factor] : terms) {
      if (std::abs(factor.value()) <= reach || has(counted, var)) continue;
      reach += std::abs(factor.value()) * (graph.vars[var].size - 1);
      elements *= static_cast<double>(graph.vars[var].size);
      counted |= bit(var);
    }
  }
  return elements;
}

/// An index that is neither affine nor data may repeat, so it counts once.
double elements_gathered(const Dag& graph, const Node& gather) {
  std::vector<Affine> index;
  for (const NodeId axis : std::span(gather.operands).subspan(1)) {
    const std::optional<Affine> form = affine_of(graph, axis);
    if (form) index.push_back(*form);
    for (const int var : Members{!form && graph[axis].has_data ? graph[axis].free : 0})
      index.push_back(Affine::of(var));
  }
  return elements_touched(graph, index);
}

Work count_work(const Pipeline& pipeline, const MachineSpec& machine) {
  Work work{.elements = std::vector<double>(pipeline.tensors.size())};
  for (const Stage& stage : pipeline.stages) {
    Dag graph = stage.graph;
    std::vector<NodeId> roots = stage.roots();
    make_online(graph, roots, stage.reduced);
    const std::vector<NodeId> live = graph.reachable(roots);
    const std::vector<double> fractions = unmasked_fractions(graph, live);
    const std::vector<bool> is_unpacking = unpacking_steps(graph, live);
    const Box whole = graph.whole_box();
    // Padding is the compiler's own, and no part of the work.
    double unpadded = 1;
    for (const auto& [var, share] : stage.usual_shares) unpadded *= share;
    for (const StageOutput& output : stage.outputs)
      work.elements[output.tensor] = volume(whole, output.vars());
    for (const NodeId id : live) {
      const Node& node = graph[id];
      const std::optional<Scatter> scatter = as_scatter(graph, id);
      const int written = scatter ? scatter->var : node.rank();
      const double count =
          volume(whole, (node.free | node.bound) & ~(written == kNone ? 0 : bit(written))) *
          fractions[id];
      if (node.kind == Kind::Read && !node.clipped) {
        work.elements[node.ref] =
            std::max(work.elements[node.ref], elements_touched(graph, node.index) * fractions[id]);
      }
      if (node.kind == Kind::Gather) {
        // Indices from data are taken to differ, until the tensor runs out of elements.
        const auto all = static_cast<double>(element_count(pipeline.tensors[node.ref].shape));
        work.elements[node.ref] = std::max(
            work.elements[node.ref], std::min(elements_gathered(graph, node) * fractions[id], all));
      }
      if (node.contraction) work.matrix_flops += 2 * count * unpadded;
      // Only what the formula does to every element counts, and not what going online added.
      const bool per_element = (node.free & stage.reduced) != 0 || !node.is_running;
      const bool is_added = node.kind == Kind::Reduce
                                ? !graph[node.operands[0]].has_data
                                : id >= stage.graph.size() && !node.is_running;
      if (!per_element || is_added || !node.has_data || unpadded < 1) continue;
      if ((node.kind == Kind::Scan ||
           (node.kind == Kind::Reduce && !node.contraction && !node.in_block)))
        work.vector_ops += count;
      if (takes_an_op(graph, id) && (is_transcendental(node.op) || is_unpacking[id]))
        work.vector_ops += count * op_cost(machine, node.op);
    }
  }
  return work;
}

}  // namespace

Bound lower_bound(const Problem& problem, const Target& target,
                  const std::set<std::string>& placed) {
  const MachineSpec& machine = target.spec();
  // Fusing can skip work, and storing a Func can save repeating it.
  const Pipeline pipeline = fuse(problem, {});
  const Work fused = count_work(pipeline, machine);
  Work stored = fused;
  try {
    stored = count_work(fuse_nothing(problem), machine);
  } catch (const ValueError&) {
    // Some Func is valid only where it is read.
  }

  ContractionRate rate = contraction_rate(machine, problem.float_type);
  for (const StoredTensor& tensor : pipeline.tensors) {
    if (element_bytes(tensor.type) != 1 || tensor.type == DType::Bool) continue;
    const ContractionRate own =
        contraction_rate(machine, is_float(tensor.type) ? tensor.type : DType::Int8);
    if (own.flops_per_cycle > rate.flops_per_cycle) rate = own;
  }
  double gain = 1;
  for (const StoredTensor& tensor : pipeline.tensors) {
    const auto& gains = target.traits().dot_product_gains;
    if (gains.contains(tensor.type)) gain = std::max(gain, gains.at(tensor.type));
  }
  rate.flops_per_cycle *= gain;
  const auto tiles = static_cast<double>(machine.live_count());
  Bound bound{.matrix_flops = std::min(fused.matrix_flops, stored.matrix_flops)};
  bound.cycles = bound.matrix_cycles = bound.matrix_flops / (tiles * rate.flops_per_cycle);
  if (!target.traits().exact_rates) return bound;

  const double vector =
      vector_cycles(machine, std::min(fused.vector_ops, stored.vector_ops)) / tiles;
  double bytes = 0;
  for (size_t at = 0; at < pipeline.tensors.size(); ++at) {
    const StoredTensor& tensor = pipeline.tensors[at];
    bound.bytes.push_back(fused.elements[at] * static_cast<double>(element_bytes(tensor.type)));
    if (tensor.role != Role::Temporary && !placed.contains(tensor.name)) bytes += bound.bytes[at];
  }
  bound.engine_cycles = rate.engine == Engine::Vector ? vector + bound.matrix_cycles
                                                      : std::max(vector, bound.matrix_cycles);
  bound.cycles = std::max(bound.engine_cycles, bytes / dram_bytes_per_cycle(machine));
  return bound;
}

}  // namespace kintile
