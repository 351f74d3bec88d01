// Finds the parts that an algorithm's other dims and tensors play in a dataflow.
#pragma once

#include <kintile/schedule.h>

#include <algorithm>

namespace kintile {

inline std::vector<std::string> batch_before(const Algorithm& algorithm, const std::string& dim) {
  std::vector<std::string> batch;
  for (const Dim& earlier : algorithm.outputs()[0].dims()) {
    if (earlier.name() == dim) return batch;
    batch.push_back(earlier.name());
  }
  return {};
}

inline Schedule with_weights_placed(Schedule schedule, const std::string& hidden) {
  const Algorithm algorithm = schedule.algorithm();
  for (const Input& input : algorithm.inputs()) {
    if (std::ranges::count(input.dims(), hidden, &Dim::name) > 0)
      schedule = schedule.place(input, {{hidden, Tiles}});
  }
  return schedule;
}

}  // namespace kintile
