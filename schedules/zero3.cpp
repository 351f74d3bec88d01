#include <kintile/schedules.h>

#include "schedules/roles.h"

namespace kintile {

// Each tile takes its own tokens, and gathers the sharded weights block by block.
Schedule schedules::zero3(const Algorithm& algorithm, const MlpDims& dims) {
  return with_weights_placed(Schedule(algorithm), dims.hidden)
      .distribute(dims.token, Tiles)
      .tile(dims.hidden);
}

}  // namespace kintile
