#include "runtime/backends.h"

#include "targets/cpu/backend.h"
#include "targets/mesh/backend.h"
#include "targets/mpi/backend.h"

namespace kintile {
namespace {

std::shared_ptr<const Backend> pick(const Machine& machine, const Cpu& cpu) {
  switch (machine.spec().kind) {
    case MachineKind::Host: return cpu::make_backend(machine, cpu);
    case MachineKind::Mpi: return mpi::make_backend(machine, cpu);
    case MachineKind::Gpu:
    case MachineKind::Emulated: break;
  }
  return mesh::make_backend(machine, cpu);
}

}  // namespace

std::shared_ptr<const Backend> backend_for(const Machine& machine) {
  return pick(settled(machine), host_cpu());
}

std::shared_ptr<const Backend> backend_for(const Machine& machine, const std::string& target) {
  return pick(settled(machine), cpu_for_target(target));
}

}  // namespace kintile
