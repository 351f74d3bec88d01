#include <kintile/schedules.h>

namespace kintile {

// Each tile takes a part of the keys, and the partial results are merged.
Schedule schedules::flash_decode(const Algorithm& algorithm, const AttentionDims& dims) {
  return Schedule(algorithm).distribute(dims.key, Tiles).tile(dims.key);
}

}  // namespace kintile
