// The links of a machine, and the way that a message takes over them.
#pragma once

#include <functional>

#include "compiler/ir/box.h"
#include "machine/topology.h"

namespace kintile::mesh {

/// Bytes that move together. Its places are routers. With no sender it reads a tensor, and with no
/// receiver it writes one. Several senders are reduced on the way.
struct Message {
  std::vector<Coord> senders;
  std::vector<Coord> receivers;
  std::optional<Coord> home;  ///< Where the tensor is in SRAM; otherwise it is in DRAM.
  int64_t bytes = 0;
  int dram_port = kNone;  ///< kNone for a tensor that is interleaved over all of them.
  int network = kNone;    ///< kNone leaves the choice to the emulator.
  /// A relay passes on one message of a queue at a time.
  int queue = 0;

  bool uses_dram() const { return !home && (senders.empty() || receivers.empty()); }
};

/// Whatever serves one packet at a time: a link, a tile's port in one direction, or a DRAM port.
struct Link {
  double cycles_per_byte = 0;
  double latency_cycles = 0;
  double free_at = 0;
  /// Its last packet has not left the router at its far end, so `free_at` is not final.
  bool is_held = false;
  bool wraps = false;
  Coord far_end{};
  double busy_cycles = 0;
};

class Links {
 public:
  explicit Links(const MachineSpec& machine);

  Link& operator[](int link) { return links_[link]; }
  const Link& operator[](int link) const { return links_[link]; }
  const std::vector<Coord>& dram_places() const { return dram_places_; }

  /// `to` is a neighbour.
  int between(int network, Coord from, Coord to) const {
    if (has_rings_or_depth(machine_)) return first_of(0, from) + direction_to(machine_, from, to);
    const int direction =
        to.row == from.row ? (to.col > from.col ? 0 : 1) : (to.row > from.row ? 2 : 3);
    return first_of(network, from) + direction;
  }
  int injection(int network, Coord router) const { return first_of(network, router) + kInjection; }
  int ejection(int network, Coord router) const { return first_of(network, router) + kEjection; }
  int dram(int port) const { return static_cast<int>(links_.size() - dram_places_.size()) + port; }

  /// Calls `visit(from, to, link)` for each link between two routers.
  void for_each_between(const std::function<void(Coord, Coord, int)>& visit) const;
  double busiest_port_cycles() const;

 private:
  enum : uint8_t { kInjection = kDirections, kEjection, kEachRouter };

  int first_of(int network, Coord router) const {
    return ((network * grid_.rows + router.row) * grid_.cols + router.col) * kEachRouter;
  }

  const MachineSpec& machine_;
  Mesh grid_;
  std::vector<Coord> dram_places_;
  std::vector<Link> links_;
};

/// One link of a route. A route is a tree, listed depth first.
struct Hop {
  enum class After : uint8_t {
    GoesOn,
    Joins,     ///< The router adds the tile's part as the packet passes, without waiting for it.
    IsResent,  ///< The tile takes the whole packet, and software sends it on.
    Ends,
  };
  int link;
  int party = kNone;   ///< Among the senders and then the receivers: whose port this is.
  int branch = kNone;  ///< Another hop that leaves from the same place.
  After after = After::GoesOn;
};

/// The hops of a message, without those between a DRAM port and the first or the last router.
/// With `from_first_receiver`, that one sends the message on to the others.
void plan_route(const MachineSpec& machine, const Links& links, const Message& message, int network,
                bool from_first_receiver, std::vector<Hop>& hops);

}  // namespace kintile::mesh
