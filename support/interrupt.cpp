#include "support/interrupt.h"

#include <atomic>
#include <chrono>

namespace kintile {
namespace {

std::atomic<void (*)()> installed_check = nullptr;

}  // namespace

void set_interrupt_check(void (*check)()) { installed_check = check; }

void poll_interrupt() {
  using Clock = std::chrono::steady_clock;
  constexpr auto kInterval = std::chrono::milliseconds(50);
  auto* const check = installed_check.load(std::memory_order_relaxed);
  if (!check) return;
  thread_local Clock::time_point last = Clock::now();
  const Clock::time_point now = Clock::now();
  if (now - last < kInterval) return;
  last = now;
  check();
}

}  // namespace kintile
