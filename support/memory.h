#pragma once

#include <cstdint>
#include <memory>

namespace kintile {

/// Memory aligned to a cache line. Large blocks are recycled, since the page faults of a fresh
/// one can cost more than the kernel that fills it.
std::shared_ptr<void> allocate(int64_t bytes);

}  // namespace kintile
