#include <kintile/schedules.h>

namespace kintile {

// SUMMA with each tile at another panel, so that panels shift between neighbours.
Schedule schedules::cannon(const Algorithm& algorithm, const MatmulDims& dims) {
  return summa(algorithm, dims).rotate(dims.inner, Rows, Cols);
}

}  // namespace kintile
