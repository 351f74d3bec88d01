#pragma once

#include "compiler/pipeline.h"
#include "runtime/backends.h"

namespace kintile {

/// Settles on a schedule for each problem of one algorithm, and makes its Plan.
class Planner {
 public:
  /// `given` is as for `compile`.
  Planner(const Algorithm& algorithm, const std::optional<Schedule>& given);

  const Schedule& given() const { return given_; }
  Plan plan(const Problem& problem, const Backend& backend);

 private:
  Schedule for_similar_sizes(const Problem& problem, const Backend& backend);

  Schedule given_;
  bool uses_store_;
  std::map<std::string, Schedule> by_similar_sizes_;
};

/// Fills in the default sizes and type.
Problem describe_problem(const Algorithm& algorithm, const Machine& machine, const Sizes& sizes,
                         std::optional<DType> dtype);

}  // namespace kintile
