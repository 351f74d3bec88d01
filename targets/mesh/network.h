// Moves packets over DRAM ports, tile ports and links, each of which serves one at a time.
#pragma once

#include <deque>
#include <map>

#include <unordered_map>
#include "machine/usage.h"
#include "targets/mesh/events.h"
#include "targets/mesh/routes.h"

namespace kintile::mesh {

class Network {
 public:
  Network(const MachineSpec& machine, EventQueue& events);

  /// `tasks` is empty, or has the senders' and then the receivers'; each gets a PartyDone event
  /// when its part ends. Unless `id` is kNone, it gets a MessageDone event.
  void start(Message message, const std::vector<int>& tasks, int id, double now);
  /// For a PacketArrives or a RelayStarts event.
  void handle(const Event& event);

  /// When the last packet has reached its end.
  double quiet_at() const { return quiet_at_; }
  const Links& links() const { return links_; }
  void add_usage(Usage& usage) const;

 private:
  struct Party {
    int task;
    int packets_left;
    double done_at = 0;
  };

  enum class Phase : uint8_t { Direct, WaitsForRelay, ToRelay, FromRelay };

  struct Flight {
    Message message;
    int id = kNone;
    Phase phase = Phase::Direct;
    int network = 0;
    bool holds_links = false;
    std::vector<Hop> hops;
    std::vector<Party> parties;
    int packets = 0;
    size_t links_filled = 1;  ///< By a packet that waits. One of ours may stand for several.
    int under_way = 0;        ///< Counting the copies that a multicast makes.
    double last_arrival = 0;
  };

  struct Packet {
    int flight;
    int hop;  ///< Negative on the way from a DRAM port; past the last on the way to one.
    int dram_port;
    Coord at;
    double bytes;
    double head;
    double tail;
    /// The links that it came by and still fills, under back-pressure; the latest is first.
    std::array<int, 4> held{kNone, kNone, kNone, kNone};
    /// The tile that it must reach first, and that sends it on; see `corner_for`.
    std::optional<Coord> corner{};
  };

  int network_for(const Message& message, bool from_first_receiver) const;
  /// Where DRAM's edge would be crowded, a packet leaves it at once, or joins it only at its port.
  /// Routers go along the row first, so the tile at the corner sends it on in software.
  std::optional<Coord> corner_for(Coord port, Coord tile, bool is_read) const;
  /// Lets go of the links that the packet holds, but for the latest `kept`.
  void release(Packet& packet, size_t kept, double start, double now);
  /// Sends the packets of the flight's present phase.
  void launch(int flight, double now);
  /// Takes a packet as far as it gets soon. Its copies go first.
  void advance(Packet packet, double now);
  /// The link that it needs next.
  int link_for(Packet& packet) const;
  /// Queues the packet on a link, and moves its head and tail to the far end.
  void cross(Packet& packet, int link, bool holds, double now);
  /// Lets the first packet that waits for a link try again.
  void wake(int link, double now);
  /// False once it has arrived.
  bool take_hop(Packet& packet, int link, double now);
  int park(const Packet& packet);
  void finish_phase(int flight);
  std::deque<int>& relay_queue(const Flight& flight);

  const MachineSpec& machine_;
  EventQueue& events_;
  Links links_;
  bool turns_corners_;
  std::vector<Flight> flights_;
  std::vector<Packet> packets_;  ///< Those that wait.
  std::vector<int> free_flights_, free_packets_;
  std::unordered_map<int, std::deque<int>> blocked_;  ///< Packets, by the link that they wait for.
  std::map<std::pair<Coord, int>, std::deque<int>> relay_queues_;
  size_t next_dram_port_ = 0;
  double quiet_at_ = 0;
  double dram_bytes_ = 0;
  double noc_bytes_ = 0;
};

}  // namespace kintile::mesh
