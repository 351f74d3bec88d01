#pragma once

#include <cstdint>
#include <queue>
#include <tuple>

namespace kintile::mesh {

struct Event {
  enum class Kind : uint8_t { EngineDone, PacketArrives, RelayStarts, PartyDone, MessageDone };

  double time;
  Kind kind;
  int id;  ///< The task, the packet, the flight or the message.
};

/// Events in order of time, and at one time in the order they were added, so runs are repeatable.
class EventQueue {
 public:
  void push(const Event& event) { entries_.push({event, count_++}); }
  bool empty() const { return entries_.empty(); }

  Event pop() {
    const Event event = entries_.top().event;
    entries_.pop();
    return event;
  }

 private:
  struct Entry {
    Event event;
    uint64_t order;

    bool operator<(const Entry& other) const {
      return std::tie(other.event.time, other.order) < std::tie(event.time, order);
    }
  };

  std::priority_queue<Entry> entries_;
  uint64_t count_ = 0;
};

}  // namespace kintile::mesh
