// GPUs, through Triton. Kintile chooses the grid, the blocks and the loops, and prints them as a
// Python module; Triton generates the code within a block.
#pragma once

#include "targets/backend.h"

namespace kintile::triton {

std::shared_ptr<const Backend> make_backend(const Machine& machine);

}  // namespace kintile::triton
