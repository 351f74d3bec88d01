// Cores read tensors where they lie, and pack or prefetch a block only where that pays.
#pragma once

#include "targets/cpu/export/kintile_prefetch.h"
#include "targets/cpu/layout.h"

namespace kintile::cpu {

/// A loop over rows with fewer operations than this is no longer than their way from memory.
inline constexpr double kOpsThatHideMemory = 8;

inline constexpr int64_t kLongRowBytes = KT_LONG_ROW_BYTES;

/// True if the processor's own prefetcher is the quicker way to read a block in place: it follows a
/// few long rows at a time.
constexpr bool is_streamed_unaided(double row_bytes, double rows_at_once) {
  return row_bytes >= kLongRowBytes && rows_at_once <= double{KT_UNAIDED_ROWS};
}

Layout host_layout(const LayoutInput& input, const Cpu& cpu);

}  // namespace kintile::cpu
