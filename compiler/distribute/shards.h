#pragma once

#include "compiler/distribute/placement.h"

namespace kintile {

/// Cuts the region of a window's buffer into parts that each lie in one shard, and visits them.
void split_by_shard(const Buffer& buffer, const Window& window, const Placement& placement,
                    const Box& region,
                    const std::function<void(const Box& part, Coord home)>& visit);

}  // namespace kintile
