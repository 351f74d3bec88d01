// Moves packets over DRAM ports, tile ports and links, each of which serves one at a time.
#pragma once

#include "compiler/script.h"
#include "emulator/events.h"
#include "machine/usage.h"

namespace kintile {

class Network {
 public:
  Network(const MachineSpec& machine, EventQueue& events);

  /// `tasks` are the senders', then the receivers'. Each gets a PartyDone event when its part ends.
  void start(const Transfer& transfer, std::vector<int> tasks, double now);
  /// Handles a PacketArrives event.
  void advance(int packet, double now);

  /// When the last packet has reached its end.
  double quiet_at() const { return quiet_at_; }
  void add_usage(Usage& usage) const;

 private:
  struct Link {
    double free_at = 0;
    double busy_cycles = 0;
  };

  struct Party {
    int task;
    int packets_left;
    double done_at = 0;
  };

  struct Flight {
    const Transfer* transfer;
    std::vector<Party> parties;
    int packets_left;
  };

  struct Packet {
    int flight;
    double bytes;
    int dram_port;
    Coord at;
    int stop = 0;          ///< The next party to reach; past the last, the tensor.
    bool in_tile = false;  ///< It was received here, and software sends it on.
    double head = 0;
    double tail = 0;
  };

  /// Queues the packet on a link, and moves its head and tail to the far end.
  static void cross(Packet& packet, Link& link, const LinkSpec& spec);
  /// One link further. False once it has arrived.
  bool step(Packet& packet);
  void visit_party(Packet& packet, const Transfer& transfer, int tile);
  Link& link_from(Coord from, Coord to);

  const MachineSpec& machine_;
  EventQueue& events_;
  std::vector<Coord> dram_places_;
  std::vector<Link> dram_, injection_, ejection_, links_;
  std::vector<Flight> flights_;
  std::vector<Packet> packets_;
  std::vector<int> free_flights_, free_packets_;
  size_t next_dram_port_ = 0;
  double quiet_at_ = 0;
  double dram_bytes_ = 0;
  double noc_bytes_ = 0;
};

}  // namespace kintile
