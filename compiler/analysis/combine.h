// How a reduction group combines a block, where the network does not reduce by itself.
#pragma once

#include "compiler/ir/program.h"
#include "machine/spec.h"

namespace kintile {

/// True for a reduce-scatter round a ring, in as many pieces as there are tiles, and false for a
/// binomial tree of whole blocks. A ring takes more steps, but no tile handles more than one block.
/// `longest` is the length of the block's longest axis, along which it would be cut.
bool combines_in_pieces(const MachineSpec& machine, const Reduce& reduce, double bytes,
                        double longest, double tiles);

}  // namespace kintile
