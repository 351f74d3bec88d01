#include "runtime/backends.h"

#include "targets/cpu/backend.h"
#include "targets/mesh/backend.h"
#include "targets/mpi/backend.h"
#include "targets/triton/backend.h"
#include "targets/ttlang/backend.h"

namespace kintile {
namespace {

std::shared_ptr<const Backend> pick(const Machine& machine, const Cpu& cpu) {
  switch (machine.spec().kind) {
    case MachineKind::Host: return cpu::make_backend(machine, cpu);
    case MachineKind::Mpi: return mpi::make_backend(machine, cpu);
    case MachineKind::Gpu: return triton::make_backend(machine);
    case MachineKind::Emulated: break;
  }
  return machine.spec().tensix ? ttlang::make_backend(machine, cpu, false)
                               : mesh::make_backend(machine, cpu);
}

}  // namespace

std::shared_ptr<const Backend> backend_for(const Machine& machine) {
  return pick(settled(machine), host_cpu());
}

std::shared_ptr<const Backend> backend_for(const Machine& machine, const std::string& target) {
  const bool is_gpu = machine.spec().kind == MachineKind::Gpu;
  if (lowercase(target) == "triton") {
    if (is_gpu) return backend_for(machine);
    fail<ValueError>("the target triton is for a GPU, such as the machine h100, and not for {}",
                     machine.name());
  }
  if (lowercase(target) == "tt-lang") {
    if (machine.spec().tensix) return ttlang::make_backend(machine, host_cpu(), true);
    fail<ValueError>(
        "the target tt-lang is for Tenstorrent's chips, such as the machine wormhole, and not for "
        "{}",
        machine.name());
  }
  if (is_gpu) fail<ValueError>("the target for {} is triton, not '{}'", machine.name(), target);
  return pick(settled(machine), cpu_for_target(target));
}

}  // namespace kintile
