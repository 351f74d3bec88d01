#include "targets/mesh/network.h"

#include <cmath>
#include <span>
#include <utility>
#include "support/integers.h"

namespace kintile::mesh {
namespace {

/// A large transfer goes as fewer, larger packets, but enough to keep its ports and stops busy.
constexpr int64_t kUsualPackets = 16;
constexpr int64_t kMostPackets = 64;
/// A packet books links this far ahead without an event, which saves most of them.
constexpr double kLookaheadCycles = 64;

/// Hops of a packet that has not reached its route yet.
constexpr int kAtDram = -2;
constexpr int kFromDram = -1;

/// What a free slot held stays there, so that its vectors keep their memory.
template <typename T>
int take_slot(std::vector<T>& slots, std::vector<int>& free) {
  if (free.empty()) {
    free.push_back(static_cast<int>(slots.size()));
    slots.emplace_back();
  }
  const int slot = free.back();
  free.pop_back();
  return slot;
}

}  // namespace

Network::Network(const MachineSpec& machine, EventQueue& events)
    : machine_(machine),
      events_(events),
      links_(machine),
      turns_corners_(crowds_dram_edge(machine)) {}

void Network::start(Message message, const std::vector<int>& tasks, int id, double now) {
  const bool reads_tensor = message.senders.empty();
  const auto bytes = static_cast<double>(message.bytes);
  const int64_t parties = std::ssize(message.senders) + std::ssize(message.receivers);
  const bool is_elsewhere =
      message.home &&
      std::ranges::count(reads_tensor ? message.receivers : message.senders, *message.home) == 0;
  noc_bytes_ += bytes * static_cast<double>(parties - (is_elsewhere ? 0 : 1));
  if (message.uses_dram()) dram_bytes_ += bytes;

  const int64_t stops = machine_.network.multicast ? 0 : parties;
  const int64_t ports = message.uses_dram() ? std::ssize(links_.dram_places()) : 0;
  const int64_t enough = std::clamp(std::max(stops, ports), kUsualPackets, kMostPackets);
  const bool in_pages = machine_.dram.page_bytes != 0 && ports > 0 && message.dram_port == kNone;
  const int64_t packet_bytes =
      in_pages ? std::min(machine_.dram.page_bytes, machine_.network.packet_bytes)
               : machine_.network.packet_bytes;
  const bool relayed = machine_.dram.relayed && message.uses_dram() && message.receivers.size() > 1;
  const int slot = take_slot(flights_, free_flights_);
  Flight& flight = flights_[slot];
  flight.packets =
      static_cast<int>(std::clamp<int64_t>(ceil_div(message.bytes, packet_bytes), 1, enough));
  const int64_t buffer = machine_.network.buffer_bytes;
  flight.links_filled =
      buffer == 0 ? 1
                  : std::clamp<size_t>(ceil_div(std::min(message.bytes, packet_bytes), buffer), 1,
                                       Packet().held.size());
  flight.message = std::move(message);
  flight.id = id;
  flight.phase = relayed ? Phase::WaitsForRelay : Phase::Direct;
  flight.parties.clear();
  for (const int task : tasks) flight.parties.push_back({task, flight.packets});
  if (!relayed) return launch(slot, now);
  std::deque<int>& queue = relay_queue(flight);
  queue.push_back(slot);
  if (queue.size() == 1) events_.push({now, Event::Kind::RelayStarts, slot});
}

std::deque<int>& Network::relay_queue(const Flight& flight) {
  return relay_queues_[{flight.message.receivers[0], flight.message.queue}];
}

int Network::network_for(const Message& message, bool from_first_receiver) const {
  const int networks = network_count(machine_);
  if (message.network != kNone || networks == 1) return std::max(message.network, 0);
  // Reads and writes of DRAM keep out of each other's way.
  if (message.uses_dram() && !from_first_receiver)
    return message.senders.empty() ? 0 : networks - 1;
  const Coord source = from_first_receiver       ? message.receivers[0]
                       : message.senders.empty() ? *message.home
                                                 : message.senders[0];
  const auto reach = [&](int network) {
    int most = message.receivers.empty() ? hop_count(machine_, network, source, *message.home) : 0;
    for (const Coord receiver : message.receivers) {
      most = std::max(most, hop_count(machine_, network, source, receiver));
      if (!machine_.network.multicast) break;
    }
    return most;
  };
  int best = 0;
  for (int network = 1; network < networks; ++network)
    best = reach(network) < reach(best) ? network : best;
  return best;
}

void Network::launch(int slot, double now) {
  Flight& flight = flights_[slot];
  const Message& message = flight.message;
  const bool passes_on = flight.phase == Phase::FromRelay;
  const bool reads_tensor = message.senders.empty() && !passes_on;
  flight.network = network_for(message, passes_on);
  if (flight.phase == Phase::ToRelay) {
    flight.hops = {
        {links_.ejection(flight.network, message.receivers[0]), kNone, kNone, Hop::After::Ends}};
  } else {
    plan_route(machine_, links_, message, flight.network, passes_on, flight.hops);
  }
  // A tree or a reduction reserves its way, so only a plain route can be blocked halfway.
  flight.holds_links =
      message.senders.size() <= 1 &&
      std::ranges::count(flight.hops, kNone, &Hop::branch) == std::ssize(flight.hops);
  flight.under_way = flight.packets;
  flight.last_arrival = now;

  const std::vector<Coord>& ports = links_.dram_places();
  for (int at = flight.packets; at > 0; --at) {
    Packet packet{
        slot, 0,  message.dram_port, {}, static_cast<double>(message.bytes) / flight.packets,
        now,  now};
    if (message.uses_dram() && !passes_on && packet.dram_port == kNone)
      packet.dram_port = static_cast<int>(next_dram_port_++ % ports.size());
    if (reads_tensor) {
      // The request is too small to queue.
      packet.at = message.home ? *message.home : ports[packet.dram_port];
      packet.tail = packet.head +=
          machine_.network.link.latency_cycles *
          hop_count(machine_, flight.network, message.receivers[0], packet.at);
      if (!message.home) packet.hop = kAtDram;
    } else if (!message.senders.empty()) {
      packet.at = message.senders.back();
    }
    if (turns_corners_ && packet.dram_port != kNone && message.dram_port == kNone)
      packet.corner = corner_for(ports[packet.dram_port],
                                 reads_tensor ? message.receivers[0] : packet.at, reads_tensor);
    advance(packet, now);
  }
}

std::optional<Coord> Network::corner_for(Coord port, Coord tile, bool is_read) const {
  const bool is_upright = std::ranges::any_of(machine_.dram.edges, [&](Edge edge) {
    return (edge == Edge::West && port.col == 0) ||
           (edge == Edge::East && port.col == machine_.mesh.cols - 1);
  });
  const Coord corner = is_read ? Coord{tile.row, port.col} : Coord{port.row, tile.col};
  if (is_read == is_upright || corner == port || corner == tile || machine_.is_dead(corner))
    return {};
  return corner;
}

void Network::handle(const Event& event) {
  if (event.kind == Event::Kind::PacketArrives) {
    free_packets_.push_back(event.id);
    return advance(packets_[event.id], event.time);
  }
  Phase& phase = flights_[event.id].phase;
  phase = phase == Phase::WaitsForRelay ? Phase::ToRelay : Phase::FromRelay;
  launch(event.id, event.time);
}

int Network::link_for(Packet& packet) const {
  const Flight& flight = flights_[packet.flight];
  const auto towards = [&](Coord goal) {
    return links_.between(flight.network, packet.at,
                          next_hop(machine_, flight.network, packet.at, goal));
  };
  if (packet.hop == kAtDram) return links_.dram(packet.dram_port);
  if (packet.corner && (packet.hop == kFromDram || packet.hop == std::ssize(flight.hops)))
    return packet.at == *packet.corner ? links_.ejection(flight.network, packet.at)
                                       : towards(*packet.corner);
  if (packet.hop == kFromDram && packet.at != flight.message.receivers[0])
    return towards(flight.message.receivers[0]);
  packet.hop = std::max(packet.hop, 0);
  if (packet.hop < std::ssize(flight.hops)) return flight.hops[packet.hop].link;
  const Coord port = links_.dram_places()[packet.dram_port];
  return packet.at == port ? links_.dram(packet.dram_port) : towards(port);
}

void Network::cross(Packet& packet, int id, bool holds, double now) {
  Link& link = links_[id];
  const double start = std::max(packet.head, link.free_at);
  const double cycles = packet.bytes * link.cycles_per_byte;
  link.free_at = start + cycles;
  link.busy_cycles += cycles;
  packet.head = start + link.latency_cycles;
  packet.tail = std::max(link.free_at, packet.tail) + link.latency_cycles;
  if (!machine_.network.back_pressure) return;

  // The link that closes a ring has room for any number, or the ring could lock up.
  link.is_held = holds && !link.wraps && flights_[packet.flight].holds_links;
  release(packet, link.is_held ? flights_[packet.flight].links_filled - 1 : 0, start, now);
  if (!link.is_held) return wake(id, now);
  std::shift_right(packet.held.begin(), packet.held.end(), 1);
  packet.held[0] = id;
}

void Network::release(Packet& packet, size_t kept, double start, double now) {
  for (int& behind : std::span(packet.held).subspan(kept)) {
    if (behind == kNone) return;
    links_[behind].is_held = false;
    links_[behind].free_at = std::max(links_[behind].free_at, start);
    wake(std::exchange(behind, kNone), now);
  }
}

void Network::wake(int link, double now) {
  const auto waiting = blocked_.find(link);
  if (waiting == blocked_.end() || waiting->second.empty()) return;
  events_.push({now, Event::Kind::PacketArrives, waiting->second.front()});
  waiting->second.pop_front();
}

int Network::park(const Packet& packet) {
  const int slot = take_slot(packets_, free_packets_);
  packets_[slot] = packet;
  return slot;
}

void Network::advance(Packet packet, double now) {
  while (packet.head <= now + kLookaheadCycles) {
    const int link = link_for(packet);
    if (links_[link].is_held) return blocked_[link].push_back(park(packet));
    if (take_hop(packet, link, now)) continue;
    Flight& flight = flights_[packet.flight];
    flight.last_arrival = std::max(flight.last_arrival, packet.tail);
    if (--flight.under_way == 0) finish_phase(packet.flight);
    return;
  }
  events_.push({packet.head, Event::Kind::PacketArrives, park(packet)});
}

bool Network::take_hop(Packet& packet, int link, double now) {
  Flight& flight = flights_[packet.flight];
  if (link >= links_.dram(0)) {
    cross(packet, link, false, now);
    packet.head = packet.tail;
    return std::exchange(packet.hop, kFromDram) == kAtDram;
  }
  if (packet.hop == kFromDram || packet.hop == std::ssize(flight.hops)) {
    if (packet.corner == packet.at) {
      cross(packet, link, false, now);
      packet.head = packet.tail += machine_.network.issue_cycles;
      cross(packet, links_.injection(flight.network, packet.at), false, now);
      packet.corner.reset();
      return true;
    }
    cross(packet, link, true, now);
    packet.at = links_[link].far_end;
    return true;
  }

  const Hop& hop = flight.hops[packet.hop];
  Packet copy = packet;
  ++packet.hop;
  cross(packet, link, hop.after == Hop::After::GoesOn, now);
  if (hop.party != kNone && !flight.parties.empty()) {
    Party& party = flight.parties[hop.party];
    party.done_at = std::max(party.done_at, packet.tail);
    if (--party.packets_left == 0)
      events_.push({party.done_at, Event::Kind::PartyDone, party.task});
  }
  if (hop.after == Hop::After::Joins) {
    packet.head -= machine_.network.port.latency_cycles;
    packet.tail -= machine_.network.port.latency_cycles;
  }
  if (hop.after == Hop::After::IsResent) packet.head = packet.tail += machine_.network.issue_cycles;
  if (hop.branch == kNone) return hop.after != Hop::After::Ends;

  copy.hop = hop.branch;
  if (hop.after == Hop::After::Ends) {
    flight.last_arrival = std::max(flight.last_arrival, packet.tail);
  } else {
    ++flight.under_way;
    advance(packet, now);
  }
  packet = copy;
  return true;
}

void Network::finish_phase(int slot) {
  const Flight& flight = flights_[slot];
  const double resume = flight.last_arrival + machine_.network.issue_cycles;
  if (flight.phase == Phase::ToRelay) return events_.push({resume, Event::Kind::RelayStarts, slot});
  if (flight.phase == Phase::FromRelay) {
    std::deque<int>& queue = relay_queue(flight);
    queue.pop_front();
    if (!queue.empty()) events_.push({resume, Event::Kind::RelayStarts, queue.front()});
  }
  quiet_at_ = std::max(quiet_at_, flight.last_arrival);
  if (flight.id != kNone) events_.push({flight.last_arrival, Event::Kind::MessageDone, flight.id});
  free_flights_.push_back(slot);
}

void Network::add_usage(Usage& usage) const {
  usage.port_cycles = links_.busiest_port_cycles();
  links_.for_each_between([&](Coord, Coord, int link) {
    usage.link_cycles = std::max(usage.link_cycles, links_[link].busy_cycles);
  });
  usage.dram_bytes = dram_bytes_;
  usage.noc_bytes = noc_bytes_;
}

}  // namespace kintile::mesh
