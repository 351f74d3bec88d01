#include "targets/mesh/owners.h"

#include <unordered_map>

#include "machine/topology.h"

namespace kintile::mesh {

std::vector<int> choose_dram_ports(const Plan& plan, const StagePlan& stage, const Trace& trace) {
  const MachineSpec& machine = plan.machine.spec();
  std::vector<int> ports(trace.transfers.size(), kNone);
  if (!machine.dram.local) return ports;
  std::unordered_map<uint64_t, std::vector<int>> by_block;
  for (int at = 0; at < std::ssize(trace.transfers); ++at) {
    const Transfer& transfer = trace.transfers[at];
    const Instruction& instruction = stage.program.code[transfer.position];
    const Window* window = window_of(instruction);
    // The indices of a gather are data, so its rows may be anywhere.
    if (!window || instruction.as<Gather>() ||
        transfer.senders.empty() == transfer.receivers.empty() ||
        plan.pipeline.tensors[window->tensor].is_interleaved)
      continue;
    uint64_t key = hash_step(1, transfer.buffer);
    for (const Range range : trace.region_of(transfer, stage.program))
      key = hash_step(hash_step(key, range.begin), range.end);
    by_block[key].push_back(at);
  }
  const std::vector<Coord> places = dram_ports(machine);
  for (const auto& [key, transfers] : by_block) {
    const Transfer& chosen = trace.transfers[transfers[key % transfers.size()]];
    const int owner = chosen.senders.empty() ? chosen.receivers[0] : chosen.senders[0];
    const auto port = std::ranges::lower_bound(places, router_of(machine, machine.coord_of(owner)));
    for (const int at : transfers) ports[at] = static_cast<int>(port - places.begin());
  }
  return ports;
}

}  // namespace kintile::mesh
