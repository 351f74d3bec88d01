#include "emulator/network.h"

#include "machine/topology.h"

namespace kintile {
namespace {

/// A large transfer goes as fewer, larger packets, but enough to keep its ports and stops busy.
constexpr int64_t kUsualPackets = 16;
constexpr int64_t kMostPackets = 64;
/// A packet books links this far ahead without an event, which saves most of them.
constexpr double kLookaheadCycles = 64;

template <typename T>
int take_slot(std::vector<T>& slots, std::vector<int>& free, T value) {
  if (free.empty()) {
    slots.push_back(std::move(value));
    return static_cast<int>(slots.size()) - 1;
  }
  const int slot = free.back();
  free.pop_back();
  slots[slot] = std::move(value);
  return slot;
}

}  // namespace

Network::Network(const MachineSpec& machine, EventQueue& events)
    : machine_(machine),
      events_(events),
      dram_places_(dram_ports(machine)),
      dram_(dram_places_.size()),
      injection_(machine.tile_count()),
      ejection_(machine.tile_count()),
      links_(size_t{4} * machine.tile_count()) {}

void Network::start(const Transfer& transfer, std::vector<int> tasks, double now) {
  const bool reads_tensor = transfer.senders.empty();
  const bool uses_dram = transfer.home == kNone && (reads_tensor || transfer.receivers.empty());
  const auto bytes = static_cast<double>(transfer.bytes);
  const int64_t parties = std::ssize(tasks);
  const bool is_local =
      std::ranges::count(reads_tensor ? transfer.receivers : transfer.senders, transfer.home) > 0;
  const int64_t copies = transfer.home == kNone ? parties - 1 : parties - (is_local ? 1 : 0);
  noc_bytes_ += bytes * static_cast<double>(copies);
  if (uses_dram) dram_bytes_ += bytes;

  const int64_t enough =
      std::clamp(std::max(parties, uses_dram ? std::ssize(dram_) : 0), kUsualPackets, kMostPackets);
  const auto count =
      static_cast<int>(std::min(ceil_div(transfer.bytes, machine_.network.packet_bytes), enough));
  Flight flight{&transfer, {}, count};
  for (const int task : tasks) flight.parties.push_back({task, count});
  const int id = take_slot(flights_, free_flights_, std::move(flight));
  for (int at = 0; at < count; ++at) {
    // Tensors are interleaved over the ports.
    const auto port = static_cast<int>(uses_dram ? next_dram_port_++ % dram_.size() : 0);
    Packet packet{
        .flight = id, .bytes = bytes / count, .dram_port = port, .head = now, .tail = now};
    if (reads_tensor && uses_dram) {
      packet.at = dram_places_[port];
      cross(packet, dram_[port], machine_.dram.port);
      packet.head = packet.tail;
    } else {
      packet.at = machine_.coord_of(reads_tensor ? transfer.home : transfer.senders[0]);
      if (reads_tensor) cross(packet, injection_[transfer.home], machine_.network.port);
    }
    advance(take_slot(packets_, free_packets_, packet), now);
  }
}

void Network::cross(Packet& packet, Link& link, const LinkSpec& spec) {
  const double start = std::max(packet.head, link.free_at);
  const double cycles = packet.bytes / spec.bytes_per_cycle;
  link.free_at = start + cycles;
  link.busy_cycles += cycles;
  packet.head = start + spec.latency_cycles;
  packet.tail = std::max(link.free_at, packet.tail) + spec.latency_cycles;
}

Network::Link& Network::link_from(Coord from, Coord to) {
  const int direction =
      to.row == from.row ? (to.col > from.col ? 0 : 1) : (to.row > from.row ? 2 : 3);
  return links_[4 * machine_.index_of(from) + direction];
}

void Network::advance(int id, double now) {
  Packet& packet = packets_[id];
  while (packet.head <= now + kLookaheadCycles) {
    if (step(packet)) continue;
    quiet_at_ = std::max(quiet_at_, packet.tail);
    if (--flights_[packet.flight].packets_left == 0) free_flights_.push_back(packet.flight);
    free_packets_.push_back(id);
    return;
  }
  events_.push({packet.head, Event::Kind::PacketArrives, id});
}

bool Network::step(Packet& packet) {
  const Transfer& transfer = *flights_[packet.flight].transfer;
  if (std::exchange(packet.in_tile, false)) {
    cross(packet, injection_[machine_.index_of(packet.at)], machine_.network.port);
    return true;
  }
  const auto senders = static_cast<int>(transfer.senders.size());
  const int parties = senders + static_cast<int>(transfer.receivers.size());
  int tile = transfer.home;
  if (packet.stop < parties)
    tile = packet.stop < senders ? transfer.senders[packet.stop]
                                 : transfer.receivers[packet.stop - senders];
  const Coord goal = tile == kNone ? dram_places_[packet.dram_port] : machine_.coord_of(tile);
  if (packet.at != goal) {
    const Coord next = next_hop(packet.at, goal);
    cross(packet, link_from(packet.at, next), link_between(machine_, packet.at, next));
    packet.at = next;
    return true;
  }
  if (packet.stop < parties) {
    visit_party(packet, transfer, tile);
    return packet.stop < parties || transfer.receivers.empty();
  }
  cross(packet, tile == kNone ? dram_[packet.dram_port] : ejection_[tile],
        tile == kNone ? machine_.dram.port : machine_.network.port);
  return false;
}

void Network::visit_party(Packet& packet, const Transfer& transfer, int tile) {
  const NetworkSpec& network = machine_.network;
  const bool sends = packet.stop < std::ssize(transfer.senders);
  cross(packet, sends ? injection_[tile] : ejection_[tile], network.port);
  std::vector<Party>& parties = flights_[packet.flight].parties;
  Party& party = parties[packet.stop++];
  party.done_at = std::max(party.done_at, packet.tail);
  if (--party.packets_left == 0) events_.push({party.done_at, Event::Kind::PartyDone, party.task});
  if (packet.stop == std::ssize(parties) || (sends && packet.stop == 1)) return;
  if (sends || network.multicast) {
    // The router copies or adds as the packet passes, so it does not wait for the port's latency.
    packet.head -= network.port.latency_cycles;
    packet.tail -= network.port.latency_cycles;
  } else {
    packet.head = packet.tail += network.issue_cycles;
    packet.in_tile = true;
  }
}

void Network::add_usage(Usage& usage) const {
  const auto busiest = [](const std::vector<Link>& links) {
    return std::ranges::max(links, {}, &Link::busy_cycles).busy_cycles;
  };
  usage.port_cycles = std::max(busiest(injection_), busiest(ejection_));
  usage.link_cycles = busiest(links_);
  usage.dram_bytes = dram_bytes_;
  usage.noc_bytes = noc_bytes_;
}

}  // namespace kintile
