#pragma once

#include <atomic>
#include <mutex>

namespace kintile {

/// How many forks lie between this process and the one that loaded the library.
int fork_depth();

/// A mutex that a forked child finds unlocked, even if a thread of its parent held it. What it
/// guards must be whole at all times that matter, as that thread will never finish.
class ForkSafeMutex {
 public:
  void lock() {
    const int depth = fork_depth();
    if (depth_.load() != depth) {
      static_assert(std::is_trivially_destructible_v<std::mutex>);
      int stale = claimed_.load();
      if (stale != depth && claimed_.compare_exchange_strong(stale, depth)) {
        new (&mutex_) std::mutex;
        depth_ = depth;
      }
      while (depth_.load() != depth) {
      }
    }
    mutex_.lock();
  }
  void unlock() { mutex_.unlock(); }

 private:
  std::mutex mutex_;
  std::atomic<int> claimed_ = fork_depth();  ///< One thread of a child renews the mutex.
  std::atomic<int> depth_ = fork_depth();
};

}  // namespace kintile
