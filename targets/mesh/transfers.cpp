#include <kintile/transfers.h>

#include <set>

#include <kintile/errors.h>
#include "support/interrupt.h"
#include "support/limits.h"
#include "support/text.h"
#include "targets/mesh/network.h"

namespace kintile::mesh {
namespace {

class TransferRun {
 public:
  TransferRun(const Machine& machine, const std::vector<RawTransfer>& transfers,
              double issue_cycles)
      : machine_(machine),
        transfers_(transfers),
        issue_cycles_(issue_cycles),
        network_(machine.spec(), events_),
        arrivals_(transfers.size()) {
    const MachineSpec& spec = machine.spec();
    for (int tile = 0; tile < spec.tile_count(); ++tile) {
      if (!spec.is_dead(spec.coord_of(tile))) live_.insert(router_of(spec, spec.coord_of(tile)));
    }
    for (int at = 0; at < std::ssize(transfers); ++at) {
      check(at);
      queue_of(at).waiting.push_back(at);
    }
  }

  std::vector<double> run() {
    for (auto& [key, queue] : queues_) issue_next(queue, 0);
    for (int64_t count = 1; !events_.empty(); ++count) {
      if (count % 4096 == 0) poll_interrupt();
      const Event event = events_.pop();
      if (event.kind == Event::Kind::PacketArrives) {
        network_.handle(event);
        continue;
      }
      Queue& queue = queue_of(event.id);
      if (event.kind == Event::Kind::EngineDone) {
        network_.start(message_of(transfers_[event.id]), {}, event.id, event.time);
        queue.issuing = false;
      } else {
        arrivals_[event.id] = event.time;
        --queue.unfinished;
      }
      issue_next(queue, event.time);
    }
    return std::move(arrivals_);
  }

 private:
  struct Queue {
    std::deque<int> waiting;
    bool issuing = false;
    int unfinished = 0;
    int64_t batch = 0;
  };

  Queue& queue_of(int at) { return queues_[{transfers_[at].tile, transfers_[at].network}]; }

  int port_at(Coord router) const {
    const std::vector<Coord>& places = network_.links().dram_places();
    const auto found = std::ranges::find(places, router);
    return found == places.end() ? kNone : static_cast<int>(found - places.begin());
  }

  void check(int at) const {
    const RawTransfer& transfer = transfers_[at];
    const auto require = [&](bool holds, std::string_view reason, auto value) {
      if (!holds)
        fail<ValueError>("transfer {}: {} has {} {}", at, to_string(machine_), reason, value);
    };
    require(live_.contains(transfer.tile), "no live tile at router", to_string(transfer.tile));
    require(transfer.dram ? port_at(transfer.peer) != kNone : live_.contains(transfer.peer),
            transfer.dram ? "no DRAM port at router" : "no live tile at router",
            to_string(transfer.peer));
    require(transfer.network >= 0 && transfer.network < network_count(machine_.spec()),
            "no network", transfer.network);
    if (transfer.bytes < 1 || transfer.bytes > kMaxElements)
      fail<ValueError>("transfer {}: bytes must be from 1 to {}, not {}", at, kMaxElements,
                       transfer.bytes);
  }

  Message message_of(const RawTransfer& transfer) const {
    Message message{.bytes = transfer.bytes, .network = transfer.network};
    (transfer.write ? message.senders : message.receivers).push_back(transfer.tile);
    if (transfer.dram) message.dram_port = port_at(transfer.peer);
    if (!transfer.dram) message.home = transfer.peer;
    return message;
  }

  void issue_next(Queue& queue, double now) {
    if (queue.issuing || queue.waiting.empty()) return;
    const int next = queue.waiting.front();
    if (queue.unfinished > 0 && transfers_[next].batch != queue.batch) return;
    queue.waiting.pop_front();
    queue.issuing = true;
    queue.batch = transfers_[next].batch;
    ++queue.unfinished;
    events_.push({now + issue_cycles_, Event::Kind::EngineDone, next});
  }

  const Machine& machine_;
  const std::vector<RawTransfer>& transfers_;
  double issue_cycles_;
  EventQueue events_;
  Network network_;
  std::set<Coord> live_;
  std::map<std::pair<Coord, int>, Queue> queues_;
  std::vector<double> arrivals_;
};

}  // namespace

}  // namespace kintile::mesh

namespace kintile {

std::vector<double> emulate_transfers(const Machine& machine,
                                      const std::vector<RawTransfer>& transfers,
                                      std::optional<double> issue_cycles) {
  constexpr double kMostIssueCycles = 1e15;
  if (machine.is_host()) fail<ValueError>("the host is not emulated; name a mesh machine");
  if (issue_cycles && !(*issue_cycles >= 0 && *issue_cycles <= kMostIssueCycles))
    fail<ValueError>("issue_cycles must be from 0 to {:g}, not {}", kMostIssueCycles,
                     *issue_cycles);
  return mesh::TransferRun(machine, transfers,
                           issue_cycles.value_or(machine.spec().network.issue_cycles))
      .run();
}

}  // namespace kintile
