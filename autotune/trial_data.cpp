#include "autotune/trial_data.h"

#include <cstring>
#include <random>

#include "dsl/arrays.h"
#include "dsl/signature.h"
#include "support/interrupt.h"

namespace kintile {
namespace {

/// The smallest axis that an index from the data can reach.
int64_t gather_limit(const Plan& plan) {
  constexpr int64_t kWithoutGather = 8;
  std::optional<int64_t> limit;
  for (const Stage& stage : plan.pipeline.stages) {
    for (const NodeId id : stage.graph.reachable(stage.roots())) {
      const Node& node = stage.graph[id];
      for (size_t axis = 0; node.kind == Kind::Gather && axis + 1 < node.operands.size(); ++axis) {
        const int64_t size = plan.pipeline.tensors[node.ref].shape[axis];
        if (stage.graph[node.operands[axis + 1]].has_data)
          limit = std::min(limit.value_or(size), size);
      }
    }
  }
  return std::max<int64_t>(limit.value_or(kWithoutGather), 1);
}

}  // namespace

Params trial_params(const Algorithm& algorithm, Params params) {
  for (const Param& param : algorithm.params()) {
    if (!param.default_value()) params.emplace(param.name(), 0.5);
  }
  return params;
}

TrialData make_trial_data(const Plan& plan, uint64_t seed, const Params& given, DataRange range) {
  std::mt19937_64 random(seed);
  const int64_t limit = gather_limit(plan);
  TrialData data{{}, trial_params(plan.problem.algorithm, given)};
  for (const StoredTensor& tensor : plan.pipeline.tensors) {
    if (tensor.role != Role::Input) continue;
    const Array& array = data.inputs.emplace_back(Array::empty(tensor.type, tensor.shape));
    for (int64_t at = 0, size = array.size(); at < size; ++at) {
      if (at % 65536 == 0) poll_interrupt();
      const uint64_t bits = random();
      // Every float type holds these exactly.
      const double real =
          range.low + (range.high - range.low) * static_cast<double>(1 + bits % 255) / 256;
      store_element(array.raw_data(), tensor.type, at,
                    {real, static_cast<int64_t>(bits % (tensor.type == DType::Bool ? 4 : limit))});
    }
  }
  return data;
}

TrialData given_trial_data(const Problem& problem, const std::vector<Array>& inputs,
                           const Params& params) {
  const Algorithm& algorithm = problem.algorithm;
  sizes_of_call(algorithm, inputs);
  const auto is_any_float = [](const Input& input) { return !input.dtype(); };
  const DType type = float_type_of_call(algorithm, inputs);
  if (type != problem.float_type && std::ranges::any_of(algorithm.inputs(), is_any_float)) {
    fail<TypeError>("{} is being tuned for {}, but check_inputs are {}; cast them, or set dtype",
                    algorithm.name(), to_string(problem.float_type), to_string(type));
  }
  TrialData data{{}, trial_params(algorithm, params)};
  for (const Array& input : inputs)
    copy_elements(input, data.inputs.emplace_back(Array::empty(input.dtype(), input.shape())));
  return data;
}

std::vector<Array> poisoned_outputs(const Executable& executable) {
  std::vector<Array> outputs = executable.new_outputs();
  for (const Array& output : outputs)
    std::memset(output.raw_data(), 0xff, output.size() * element_bytes(output.dtype()));
  return outputs;
}

}  // namespace kintile
