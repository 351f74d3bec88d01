// What a Tensix core and TT-Lang 1.1 can do.
#pragma once

#include "compiler/ir/refusal.h"
#include "compiler/ir/stage.h"

namespace kintile::ttlang {

/// Every block is a matrix of square tiles with this side.
inline constexpr int64_t kTileSide = 32;
/// For one core's dataflow buffers: the lower of the simulator's limit and the compiler's.
inline constexpr int64_t kBufferBytes = int64_t{1336} * 1024;
inline constexpr int kMostBuffers = 32;
/// Each takes one of a core's semaphores.
inline constexpr int kMostPipeNets = 16;
/// The f32 tiles that one formula may hold in registers, less one for the compiler's copies.
inline constexpr int kMostRegisters = 3;
/// Of a table that the host works out from indices.
inline constexpr double kMostTableElements = 1 << 28;

template <typename... Args>
Refusal cannot(fmt::format_string<Args...> format, Args&&... args) {
  return {"tt-lang cannot " + fmt::format(format, std::forward<Args>(args)...)};
}

/// Names a construct of the stage that has no TT-Lang under any schedule.
std::optional<Refusal> find_unsupported(const Stage& stage);

/// The variables that run along the sides of tiles. No value has more than two of them.
VarSet choose_tile_vars(const Stage& stage);

/// True if the contraction is one product of two matrices of tiles.
bool is_matrix_product(VarSet left, VarSet right, VarSet reduced, VarSet tile_vars);

}  // namespace kintile::ttlang
