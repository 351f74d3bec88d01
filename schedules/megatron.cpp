#include <kintile/schedules.h>

#include "schedules/roles.h"

namespace kintile {

// Each tile holds a slice of the hidden layer and of its weights. One reduction adds the results.
Schedule schedules::megatron(const Algorithm& algorithm, const MlpDims& dims) {
  return with_weights_placed(Schedule(algorithm), dims.hidden)
      .distribute(dims.hidden, Tiles)
      .tile(dims.token);
}

}  // namespace kintile
