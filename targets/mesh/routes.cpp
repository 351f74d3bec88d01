#include "targets/mesh/routes.h"

#include <numeric>
#include <utility>

namespace kintile::mesh {
namespace {

class RoutePlanner {
 public:
  RoutePlanner(const MachineSpec& machine, const Links& links, const Message& message, int network,
               std::vector<Hop>& hops)
      : machine_(machine), links_(links), message_(message), network_(network), hops_(hops) {}

  void run(bool from_first_receiver) {
    const std::vector<Coord>& receivers = message_.receivers;
    at_ = !message_.senders.empty() ? message_.senders[0]
          : message_.home           ? *message_.home
                                    : receivers[0];
    if (message_.senders.empty() && (message_.home || from_first_receiver))
      hops_.push_back({links_.injection(network_, at_), from_first_receiver ? 0 : kNone});
    for (int party = 0; party < std::ssize(message_.senders); ++party) {
      go_to(message_.senders[party], network_);
      hops_.push_back({links_.injection(network_, at_), party, kNone,
                       party == 0 ? Hop::After::GoesOn : Hop::After::Joins});
    }
    if (receivers.empty() && message_.home) {
      go_to(*message_.home, network_);
      hops_.push_back({links_.ejection(network_, at_), kNone, kNone, Hop::After::Ends});
    }
    std::vector<int> waiting(receivers.size() - (from_first_receiver ? 1 : 0));
    std::iota(waiting.begin(), waiting.end(), from_first_receiver ? 1 : 0);
    if (waiting.size() > 1 && machine_.network.multicast) return add_tree(at_, waiting);
    add_chain(waiting);
  }

 private:
  int party_of(int receiver) const { return static_cast<int>(message_.senders.size()) + receiver; }

  void go_to(Coord goal, int network) {
    while (at_ != goal) {
      const Coord next = next_hop(machine_, network, at_, goal);
      hops_.push_back({links_.between(network, std::exchange(at_, next), next)});
    }
  }

  void add_chain(const std::vector<int>& receivers) {
    int network = network_;
    for (const int receiver : receivers) {
      const Coord goal = message_.receivers[receiver];
      if (receiver != receivers.front()) {
        network = nearest_network(machine_, at_, goal);
        hops_.push_back({links_.injection(network, at_)});
      }
      go_to(goal, network);
      hops_.push_back({links_.ejection(network, at_), party_of(receiver), kNone,
                       receiver == receivers.back() ? Hop::After::Ends : Hop::After::IsResent});
    }
  }

  /// The routes to the receivers, with each link that they share taken once.
  void add_tree(Coord at, std::span<int> receivers) {
    const auto next_for = [&](int receiver) {
      const Coord goal = message_.receivers[receiver];
      return goal == at ? at : next_hop(machine_, network_, at, goal);
    };
    for (int sibling = kNone; !receivers.empty();) {
      // The last branch is followed in this loop, so that a long row does not recurse deeply.
      const auto is_here = [&](int receiver) { return message_.receivers[receiver] == at; };
      const auto here = std::ranges::find_if(receivers, is_here);
      const Coord next = here != receivers.end() ? at : next_for(receivers.back());
      const auto others =
          std::ranges::partition(receivers, [&](int r) { return next_for(r) == next; });
      const std::span<int> part = receivers.first(receivers.size() - others.size());
      receivers = receivers.last(others.size());
      if (sibling != kNone) hops_[sibling].branch = static_cast<int>(hops_.size());
      sibling = static_cast<int>(hops_.size());
      if (next == at) {
        hops_.push_back(
            {links_.ejection(network_, at), party_of(part[0]), kNone, Hop::After::Ends});
        continue;
      }
      hops_.push_back({links_.between(network_, at, next)});
      if (!receivers.empty()) {
        add_tree(next, part);
        continue;
      }
      at = next;
      receivers = part;
      sibling = kNone;
    }
  }

  const MachineSpec& machine_;
  const Links& links_;
  const Message& message_;
  int network_;
  std::vector<Hop>& hops_;
  Coord at_{};
};

Link idle_link(const LinkSpec& spec) { return {1 / spec.bytes_per_cycle, spec.latency_cycles}; }

}  // namespace

Links::Links(const MachineSpec& machine)
    : machine_(machine),
      grid_(router_grid(machine)),
      dram_places_(dram_ports(machine)),
      links_(first_of(network_count(machine), {0, 0}), idle_link(machine.network.port)) {
  for_each_between([&](Coord from, Coord to, int link) {
    links_[link] = idle_link(link_between(machine, from, to));
    links_[link].far_end = to;
    links_[link].wraps = std::abs(to.row - from.row) + std::abs(to.col - from.col) > 1;
  });
  links_.resize(links_.size() + dram_places_.size(), idle_link(machine.dram.port));
}

void Links::for_each_between(const std::function<void(Coord, Coord, int)>& visit) const {
  const std::vector<Torus>& tori = machine_.network.tori;
  for (int router = 0; router < grid_.rows * grid_.cols; ++router) {
    const Coord from{router / grid_.cols, router % grid_.cols};
    for (int direction = 0; tori.empty() && direction < kDirections; ++direction) {
      if (const std::optional<Coord> to = neighbour_of(machine_, from, direction))
        visit(from, *to, first_of(0, from) + direction);
    }
    const auto step = [&](int network, int rows, int cols) {
      const Coord to{(from.row + rows + grid_.rows) % grid_.rows,
                     (from.col + cols + grid_.cols) % grid_.cols};
      if (to != from) visit(from, to, between(network, from, to));
    };
    for (int network = 0; network < std::ssize(tori); ++network) {
      step(network, tori[network].row_step, 0);
      step(network, 0, tori[network].col_step);
    }
  }
}

double Links::busiest_port_cycles() const {
  double most = 0;
  for (int first = 0; first < dram(0); first += kEachRouter)
    most = std::max(
        {most, links_[first + kInjection].busy_cycles, links_[first + kEjection].busy_cycles});
  return most;
}

void plan_route(const MachineSpec& machine, const Links& links, const Message& message, int network,
                bool from_first_receiver, std::vector<Hop>& hops) {
  hops.clear();
  RoutePlanner(machine, links, message, network, hops).run(from_first_receiver);
}

}  // namespace kintile::mesh
