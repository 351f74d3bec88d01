// The classic dataflows. Their sizes are open, and the dims that play each part can be renamed.
#pragma once

#include <kintile/schedule.h>

namespace kintile::schedules {

struct MatmulDims {
  std::string row = "i";
  std::string col = "j";
  std::string inner = "k";
};

/// The output's dims before `query` are the batch.
struct AttentionDims {
  std::string query = "i";
  std::string key = "j";
};

/// The inputs that have `hidden` are the weights.
struct MlpDims {
  std::string token = "token";
  std::string hidden = "hidden";
};

Schedule summa(const Algorithm& algorithm, const MatmulDims& dims = {});
Schedule cannon(const Algorithm& algorithm, const MatmulDims& dims = {});
Schedule summa_25d(const Algorithm& algorithm, const MatmulDims& dims = {});

Schedule flash(const Algorithm& algorithm, const AttentionDims& dims = {});
Schedule ring(const Algorithm& algorithm, const AttentionDims& dims = {});
Schedule flash_decode(const Algorithm& algorithm, const AttentionDims& dims = {});
Schedule flat(const Algorithm& algorithm, const AttentionDims& dims = {});

Schedule megatron(const Algorithm& algorithm, const MlpDims& dims = {});
Schedule zero3(const Algorithm& algorithm, const MlpDims& dims = {});

}  // namespace kintile::schedules
