#pragma once

#include "compiler/analysis/price.h"

namespace kintile {

/// Gives a second slot to each buffer that passes from one engine to another, so that the producer
/// can work a block ahead. The accumulators of an outermost reduction are large and change hands
/// seldom, so they keep one. `fetch` overrides both.
void assign_buffering(Program& program, const Prices& prices, const Pipeline& pipeline,
                      const Nest& nest);

}  // namespace kintile
