// Gives each value a dataflow buffer.
#pragma once

#include "targets/ttlang/dataflow.h"

namespace kintile::ttlang {

struct DataflowBuffer {
  std::pair<int64_t, int64_t> tiles;  ///< Rows and columns.
  bool is_bf16;
  int blocks;
  std::vector<int> values;

  double block_bytes() const {
    return static_cast<double>(tiles.first) * static_cast<double>(tiles.second) * kTileSide *
           kTileSide * (is_bf16 ? 2 : 4);
  }
};

struct Buffers {
  std::vector<DataflowBuffer> list;
  std::vector<int> of_value;
  int reductions;

  /// These two count what TT-Lang's compiler adds.
  int count() const { return static_cast<int>(list.size()) + reductions; }
  double bytes() const;
};

std::pair<int64_t, int64_t> tiles_of(Frame frame, const Mapping& mapping);

/// The compute kernel's own values share a buffer if they have one shape, and are never live
/// together.
Buffers assign_buffers(const Dataflow& flow, const MappedStage& stage, const Blocking& blocking);

/// The L1 that the buffers may take.
inline double room_for_buffers(const MappedStage& stage) {
  return static_cast<double>(std::min(kBufferBytes, stage.machine.sram_bytes));
}

}  // namespace kintile::ttlang
