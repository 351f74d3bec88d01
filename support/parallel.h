#pragma once

#include <atomic>
#include <cstdint>
#include <exception>

#include "support/fork_safe_mutex.h"
#include "support/threads.h"

namespace kintile {

/// A loop over OpenMP's threads that keeps the first exception, and tells the others to stop.
class ParallelLoop {
 public:
  explicit ParallelLoop(int threads = thread_count()) : threads_(threads) {}

  bool has_failed() const { return has_failed_.load(std::memory_order_relaxed); }

  template <typename Work>
  void for_each(int64_t count, Work work) {
    const auto guarded = [&](int64_t at) {
      try {
        if (!has_failed()) work(at);
      } catch (...) {
        if (!has_failed_.exchange(true)) error_ = std::current_exception();
      }
    };
    // OpenMP's threads are gone in a forked child, and it would wait for them for ever.
    if (count > 1 && threads_ > 1 && fork_depth() == 0) {
#pragma omp parallel for schedule(static, 1) num_threads(threads_)
      for (int64_t at = 0; at < count; ++at) guarded(at);
    } else {
      for (int64_t at = 0; at < count; ++at) guarded(at);
    }
    if (error_) std::rethrow_exception(error_);
  }

 private:
  int threads_;
  std::atomic<bool> has_failed_ = false;
  std::exception_ptr error_;
};

}  // namespace kintile
