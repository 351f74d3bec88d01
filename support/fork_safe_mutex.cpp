#include "support/fork_safe_mutex.h"

#include <pthread.h>

namespace kintile {
namespace {

std::atomic<int> depth = 0;

// At load, since another library may have started OpenMP's threads before the first kernel runs.
[[maybe_unused]] const int registered = pthread_atfork(nullptr, nullptr, [] { ++depth; });

}  // namespace

int fork_depth() { return depth.load(std::memory_order_relaxed); }

}  // namespace kintile
