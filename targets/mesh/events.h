#pragma once

#include <algorithm>
#include <cstdint>
#include <queue>
#include <tuple>
#include <vector>

namespace kintile::mesh {

struct Event {
  enum class Kind : uint8_t { EngineDone, PacketArrives, RelayStarts, PartyDone, MessageDone };

  double time;
  Kind kind;
  int id;  ///< The task, the packet, the flight or the message.
};

/// Events in order of time, and at one time in the order they were added, so runs are repeatable.
/// A large mesh has too many for one heap to stay in the cache, so those of the near future wait
/// unsorted, in a bucket for each short span of time.
class EventQueue {
 public:
  void push(const Event& event) {
    const Entry entry{event, count_++};
    const int64_t bucket = bucket_of(entry);
    ++size_;
    if (bucket <= current_) {
      now_.push(entry);
    } else if (bucket < current_ + kBuckets) {
      soon_[bucket % kBuckets].push_back(entry);
    } else {
      later_.push(entry);
    }
  }
  bool empty() const { return size_ == 0; }
  Event pop() {
    while (now_.empty()) open_next_bucket();
    const Event event = now_.top().event;
    now_.pop();
    --size_;
    return event;
  }

 private:
  static constexpr int64_t kBuckets = 512;
  static constexpr double kBucketCycles = 8;

  struct Entry {
    Event event;
    uint64_t order;

    bool operator<(const Entry& other) const {
      return std::tie(other.event.time, other.order) < std::tie(event.time, order);
    }
  };

  static int64_t bucket_of(const Entry& entry) {
    return static_cast<int64_t>(std::min(entry.event.time / kBucketCycles, 0x1p62));
  }

  void open_next_bucket() {
    current_ = later_.size() == size_ ? bucket_of(later_.top()) : current_ + 1;
    std::vector<Entry>& due = soon_[current_ % kBuckets];
    for (const Entry& entry : due) now_.push(entry);
    due.clear();
    for (; !later_.empty() && bucket_of(later_.top()) <= current_; later_.pop())
      now_.push(later_.top());
  }

  std::priority_queue<Entry> now_, later_;
  std::vector<std::vector<Entry>> soon_ = std::vector<std::vector<Entry>>(kBuckets);
  int64_t current_ = 0;
  size_t size_ = 0;
  uint64_t count_ = 0;
};

}  // namespace kintile::mesh
