#include <kintile/schedules.h>

namespace kintile {

// Each group runs Cannon on its own slice of the inner dim, and the groups add their results.
Schedule schedules::summa_25d(const Algorithm& algorithm, const MatmulDims& dims) {
  return cannon(algorithm, dims).group().distribute(dims.inner, Groups);
}

}  // namespace kintile
