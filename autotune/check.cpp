#include "autotune/check.h"

#include <cmath>

#include "compiler/pipeline.h"
#include "cost/bound.h"
#include "dsl/arrays.h"
#include "dsl/signature.h"
#include "targets/backend.h"

namespace kintile {
namespace {

/// Halves the dim that saves most steps, so that blocks keep their size; of equals, the largest.
std::optional<Plan> halved(const Plan& plan) {
  const Algorithm& algorithm = plan.problem.algorithm;
  Sizes sizes;
  std::vector<std::string> dims;
  for (const Dim& dim : algorithm.dims()) {
    if (dim.derived_size()) continue;
    sizes[dim.name()] = plan.problem.sizes.at(dim.name());
    if (sizes[dim.name()] > 1) dims.push_back(dim.name());
  }
  std::ranges::stable_sort(dims, std::greater(),
                           [&](const std::string& dim) { return sizes[dim]; });
  constexpr double kClearlyFewer = 0.9;
  std::optional<Plan> best;
  double fewest = inf;
  for (const std::string& dim : dims) {
    Sizes smaller = sizes;
    smaller[dim] = ceil_div(smaller[dim], 2);
    try {
      Plan tried =
          make_plan({algorithm, complete_sizes(algorithm, smaller), plan.problem.float_type, {}},
                    *plan.target, plan.schedule);
      const double steps = model_plan(tried).steps;
      if (steps >= kClearlyFewer * fewest) continue;
      fewest = steps;
      best = std::move(tried);
    } catch (const ValueError&) {
      // This dim is tied to another.
    }
  }
  return best;
}

CheckResult run_and_compare(const Executable& executable, const TrialData& data, uint64_t seed) {
  const Problem& problem = executable.plan().problem;
  const std::vector<Array> outputs = poisoned_outputs(executable);
  executable.run(data.inputs, outputs, param_values(problem.algorithm, data.params));
  return compare_with_reference(problem, data, outputs, seed);
}

/// Data that overflow, or lie outside a function's domain, say nothing about a schedule. A fault
/// of the schedule shows in every range.
CheckResult check_on_seeded_data(const Executable& executable, const TuneOptions& options) {
  const auto check = [&](DataRange range) {
    return run_and_compare(
        executable, make_trial_data(executable.plan(), options.seed, options.check_params, range),
        options.seed);
  };
  const auto tells = [](const CheckResult& result) {
    return std::isfinite(result.max_error) && !result.is_vacuous;
  };
  CheckResult usual = check({});
  if (tells(usual)) return usual;
  for (const DataRange range :
       {DataRange{-0x1p-3, 0x1p-3}, {-0x1p-7, 0x1p-7}, {0, 1}, {-0x1p-11, 0x1p-11}}) {
    CheckResult result = check(range);
    result.method += fmt::format(", with data between {:.2g} and {:.2g}", range.low, range.high);
    if (tells(result)) return result;
  }
  if (usual.is_vacuous) usual.method += ", of which none is finite";
  return usual;
}

CheckResult check_on_given_data(const Plan& plan, const TuneOptions& options) {
  const Algorithm& algorithm = plan.problem.algorithm;
  const TrialData data = given_trial_data(plan.problem, options.check_inputs, options.check_params);
  const Problem problem{
      algorithm, sizes_of_call(algorithm, data.inputs), plan.problem.float_type, {}};
  CheckResult result = run_and_compare(
      *backend_of(plan).build(make_plan(problem, *plan.target, plan.schedule)), data, options.seed);
  result.method += fmt::format(" for the given data ({})", sizes_text(algorithm, problem.sizes));
  return result;
}

}  // namespace

bool is_quick_to_run(const Plan& plan) {
  constexpr double kMostFlops = 6e10;
  constexpr double kMostElements = 1e8;
  constexpr double kMostSteps = 2e6;
  double elements = 0;
  for (const StoredTensor& tensor : plan.pipeline.tensors)
    elements += static_cast<double>(element_count(tensor.shape));
  return elements <= kMostElements && model_plan(plan).steps <= kMostSteps &&
         lower_bound(plan.problem, *plan.target, {}).matrix_flops <= kMostFlops;
}

CheckResult check_on_data(const Plan& plan, const TuneOptions& options) {
  if (!options.check_inputs.empty()) return check_on_given_data(plan, options);
  Plan tried = plan;
  while (!is_quick_to_run(tried)) {
    std::optional<Plan> smaller = halved(tried);
    if (!smaller) break;
    tried = std::move(*smaller);
  }
  const std::unique_ptr<Executable> executable = backend_of(plan).build(std::move(tried));
  const Problem& problem = executable->plan().problem;
  CheckResult result = check_on_seeded_data(*executable, options);
  if (problem.sizes != plan.problem.sizes) {
    result.method += fmt::format(" of a smaller problem with the same schedule ({})",
                                 sizes_text(problem.algorithm, problem.sizes));
  }
  return result;
}

}  // namespace kintile
