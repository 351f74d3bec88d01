// The cores of this computer, and exported code for others.
#pragma once

#include "machine/cpu.h"
#include "targets/backend.h"

namespace kintile::cpu {

/// `cpu` is what block kernels are compiled for. Only the host's own can run.
std::shared_ptr<const Backend> make_backend(const Machine& machine, const Cpu& cpu);

/// The traits of any machine whose tiles are processors with caches.
TargetTraits core_traits(const MachineSpec& machine);

}  // namespace kintile::cpu
