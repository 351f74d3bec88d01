#include <kintile/schedules.h>

#include "schedules/roles.h"

namespace kintile {

// Each tile takes its own queries, and streams all the keys past them.
Schedule schedules::flash(const Algorithm& algorithm, const AttentionDims& dims) {
  std::vector<std::string> rows = batch_before(algorithm, dims.query);
  rows.push_back(dims.query);
  return Schedule(algorithm).group(1, 1).distribute(rows, Groups).tile(dims.query).tile(dims.key);
}

}  // namespace kintile
