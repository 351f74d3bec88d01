// MPI ranks, each a tile. The tuner and its check run them in the emulator, as a mesh.
#pragma once

#include "machine/cpu.h"
#include "targets/backend.h"

namespace kintile::mpi {

std::shared_ptr<const Backend> make_backend(const Machine& machine, const Cpu& cpu);

}  // namespace kintile::mpi
