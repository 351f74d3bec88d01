// Where DRAM belongs to tiles, chooses whose DRAM each block lies in.
#pragma once

#include "compiler/trace/trace.h"

namespace kintile::mesh {

/// The DRAM port of each transfer, or kNone if it is interleaved over all. A block of an input or
/// an output lies with one of the tiles that move it, as the caller would have sharded it. No block
/// is held twice, so its other readers take it over the network.
std::vector<int> choose_dram_ports(const Plan& plan, const StagePlan& stage, const Trace& trace);

}  // namespace kintile::mesh
