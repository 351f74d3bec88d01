#include <kintile/schedules.h>

namespace kintile {

// Each tile keeps its queries, and blocks of keys and values go round a ring.
Schedule schedules::ring(const Algorithm& algorithm, const AttentionDims& dims) {
  return Schedule(algorithm).distribute(dims.query, Tiles).tile(dims.key).rotate(dims.key, Tiles);
}

}  // namespace kintile
