#include <kintile/schedules.h>

#include "schedules/roles.h"

namespace kintile {

// A group acts as one large tile: its rows share queries, and its columns share keys and values.
Schedule schedules::flat(const Algorithm& algorithm, const AttentionDims& dims) {
  const std::vector<std::string> batch = batch_before(algorithm, dims.query);
  const Schedule groups = Schedule(algorithm).group();
  return (batch.empty() ? groups : groups.distribute(batch, Groups))
      .distribute(dims.query, Rows)
      .distribute(dims.key, Cols)
      .tile(dims.query)
      .tile(dims.key);
}

}  // namespace kintile
