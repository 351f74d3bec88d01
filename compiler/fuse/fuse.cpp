#include "compiler/fuse/fuse.h"

#include <algorithm>
#include <ranges>

#include "compiler/fuse/inline.h"
#include "compiler/fuse/sizes.h"
#include "dsl/arrays.h"
#include "dsl/nodes.h"
#include "dsl/signature.h"

namespace kintile {
namespace {

bool is_read(const Algorithm& algorithm, const Tensor& tensor) {
  return std::ranges::any_of(algorithm.data().funcs,
                             [&](const Tensor& func) { return reads(func, tensor); });
}

void add_tensors(const Problem& problem, const Reasons& stored, Pipeline& pipeline) {
  const auto add = [&](const Tensor& tensor, Role role) {
    const size_t at = pipeline.tensors.size();
    // A temporary stays f32, so that staging changes no more than the order of rounding.
    const DType floats = role == Role::Temporary ? DType::F32 : problem.float_type;
    StoredTensor added{tensor.name(), role, stored_type(tensor, floats),
                       tensor.node().dtype.has_value(), dim_names(tensor.dims())};
    added.extents = extents_of(tensor, pipeline);
    std::ranges::transform(added.extents, std::back_inserter(added.shape), usual_size);
    added.strides =
        at < problem.strides.size() ? problem.strides[at] : row_major_strides(added.shape);
    added.steps = {added.strides.begin(), added.strides.end()};
    for (size_t axis = added.steps.size(); problem.any_sizes && axis-- > 1;)
      added.steps[axis - 1] = added.steps[axis] * added.extents[axis];
    const Surroundings& around = problem.surroundings;
    if (role != Role::Temporary && around.shards.contains(added.name))
      added.shards = around.shards.at(added.name);
    added.is_interleaved = role == Role::Temporary || around.interleaved.contains(added.name);
    pipeline.tensors.push_back(std::move(added));
  };
  const Algorithm& algorithm = problem.algorithm;
  for (const Input& input : algorithm.inputs()) add(input, Role::Input);
  for (const Func& output : algorithm.outputs()) add(output, Role::Output);
  for (const Tensor& func : algorithm.data().funcs) {
    const bool is_output = std::ranges::count(algorithm.outputs(), func.name(), &Func::name) > 0;
    const bool loses_digits =
        stored_type(func, problem.float_type) != stored_type(func, DType::F32);
    if (stored.contains(func.name()) && (!is_output || (loses_digits && is_read(algorithm, func))))
      add(func, Role::Temporary);
  }
}

/// A batch variable is not reduced, indexes no tensor's last two axes, and is not all that one side
/// of a contraction has to itself.
VarSet find_batch(const Stage& stage) {
  const Dag& graph = stage.graph;
  VarSet batch = 0;
  VarSet inner = stage.reduced | stage.whole;
  const auto note = [&](const std::vector<Affine>& index) {
    for (size_t axis = 0; axis < index.size(); ++axis) {
      (axis + 2 < index.size() ? batch : inner) |= index[axis].vars();
    }
  };
  const std::vector<NodeId> live = graph.reachable(stage.roots());
  for (const StageOutput& output : stage.outputs) note(output.index);
  for (const NodeId id : live) note(graph[id].index);
  batch &= ~inner;
  for (const NodeId id : live) {
    if (!graph[id].contraction) continue;
    const std::vector<NodeId>& sides = graph[graph[id].operands[0]].operands;
    for (const int side : {0, 1}) {
      const VarSet own = graph[sides[side]].free & ~graph[sides[1 - side]].free & ~graph[id].bound;
      if (is_subset(own, batch)) batch &= ~own;
    }
  }
  return batch;
}

std::variant<Pipeline, MustStore> cut_into_stages(const Problem& given, const Expansion& expansion,
                                                  const Reasons& stored) {
  const Problem& problem = expansion.problem;
  Pipeline pipeline{.funcs = problem.algorithm.data().funcs};
  add_sizes(problem, pipeline);
  add_tensors(problem, stored, pipeline);
  std::set<std::string> names;
  for (const auto& [name, reason] : stored) names.insert(name);
  std::vector<std::pair<std::string, std::vector<Tensor>>> funcs_by_stage;
  for (const Tensor& func : problem.algorithm.data().funcs) {
    if (stored.contains(func.name())) funcs_by_stage.push_back({func.name(), {func}});
  }
  std::vector<Tensor> rest;
  for (const Func& output : problem.algorithm.outputs()) {
    if (!stored.contains(output.name())) rest.push_back(output);
  }
  if (!rest.empty()) funcs_by_stage.emplace_back("", rest);

  for (const auto& [name, funcs] : funcs_by_stage) {
    std::variant<Stage, MustStore> inlined =
        inline_funcs(expansion, given.algorithm.params(), pipeline, names, funcs);
    if (const auto* need = std::get_if<MustStore>(&inlined)) return *need;
    Stage& stage = pipeline.stages.emplace_back(std::get<Stage>(std::move(inlined)));
    stage.func = name;
    if (!name.empty()) stage.forced_because = stored.at(name);
    stage.batch = find_batch(stage);
  }
  return pipeline;
}

void narrow_temporaries(Pipeline& pipeline, DType type) {
  std::vector<bool> needs_digits(pipeline.tensors.size());
  for (const Stage& stage : pipeline.stages) {
    const Dag& graph = stage.graph;
    const auto tensor_of = [&](NodeId id) {
      return graph[id].kind == Kind::Read || graph[id].kind == Kind::Gather ? graph[id].ref : kNone;
    };
    // A product with a tensor of a declared type is not rounded.
    const auto is_declared = [&](NodeId id) {
      return tensor_of(id) != kNone && pipeline.tensors[tensor_of(id)].declared_type;
    };
    std::vector<NodeId> used = stage.roots();
    std::vector<bool> is_exact(graph.size());
    for (const NodeId id : used) is_exact[id] = true;
    const std::vector<NodeId> live = graph.reachable(used);
    for (const NodeId id : live | std::views::reverse) {
      const Node& node = graph[id];
      if (node.contraction && std::ranges::none_of(graph[node.operands[0]].operands, is_declared))
        continue;
      if (node.op == Op::Mul && node.kind == Kind::Map && !is_exact[id]) {
        for (const NodeId side : node.operands)
          is_exact[side] = is_exact[side] || tensor_of(side) == kNone;
        continue;
      }
      for (const NodeId operand : node.operands) is_exact[operand] = true;
      if (is_exact[id] && tensor_of(id) != kNone) needs_digits[node.ref] = true;
    }
  }
  for (size_t at = 0; at < pipeline.tensors.size(); ++at) {
    StoredTensor& tensor = pipeline.tensors[at];
    if (tensor.role == Role::Temporary && tensor.type == DType::F32 && !tensor.declared_type &&
        !needs_digits[at]) {
      tensor.type = type;
    }
  }
}

/// Adds to `stored` until everything else fuses.
Pipeline cut_storing(const Problem& problem, const Expansion& expansion, Reasons& stored) {
  while (true) {
    std::variant<Pipeline, MustStore> result = cut_into_stages(problem, expansion, stored);
    const auto* need = std::get_if<MustStore>(&result);
    if (!need && problem.narrow_temporaries)
      narrow_temporaries(std::get<Pipeline>(result), problem.float_type);
    if (!need) return std::get<Pipeline>(std::move(result));
    stored[need->func] = need->reason;
  }
}

}  // namespace

Pipeline fuse(const Problem& problem, const std::set<std::string>& stored) {
  const Expansion expansion(problem, stored);
  Reasons forced = expansion.stored;
  Pipeline most_fused = cut_storing(problem, expansion, forced);
  if (stored.empty()) return most_fused;
  Reasons reasons = expansion.stored;
  for (const std::string& name : stored) reasons[name] = forced[name];
  return cut_storing(problem, expansion, reasons);
}

Pipeline fuse_nothing(const Problem& problem) {
  const Expansion expansion(problem, {});
  Reasons reasons;
  for (const Tensor& func : expansion.problem.algorithm.data().funcs) reasons[func.name()];
  return cut_storing(problem, expansion, reasons);
}

}  // namespace kintile
