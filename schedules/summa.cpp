#include <kintile/schedules.h>

namespace kintile {

// Each tile keeps a block of the result. Panels of the operands are multicast along rows and
// columns.
Schedule schedules::summa(const Algorithm& algorithm, const MatmulDims& dims) {
  return Schedule(algorithm).distribute(dims.row, Rows).distribute(dims.col, Cols).tile(dims.inner);
}

}  // namespace kintile
