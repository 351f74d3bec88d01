#include "support/memory.h"

#include <kintile/errors.h>
#include <sys/mman.h>

#include <algorithm>
#include <cstdlib>
#include <deque>
#include <mutex>

#include "support/integers.h"
#include "support/text.h"

namespace kintile {
namespace {

constexpr int64_t kCacheLineBytes = 64;
constexpr int64_t kHugePageBytes = int64_t{2} << 20;
constexpr int64_t kSmallestRecycledBytes = int64_t{128} << 10;
constexpr int64_t kMostIdleBytes = int64_t{512} << 20;
constexpr size_t kMostIdleBlocks = 32;

/// Freed blocks, oldest first. It never waits for its lock, which a fork may have left held.
class IdleBlocks {
 public:
  void* take(int64_t bytes) {
    const std::unique_lock lock(mutex_, std::try_to_lock);
    if (!lock) return nullptr;
    const auto found = std::find_if(blocks_.rbegin(), blocks_.rend(),
                                    [&](const Block& block) { return block.bytes == bytes; });
    if (found == blocks_.rend()) return nullptr;
    void* data = found->data;
    idle_bytes_ -= bytes;
    blocks_.erase(std::next(found).base());
    return data;
  }

  void give(void* data, int64_t bytes) {
    const std::unique_lock lock(mutex_, std::try_to_lock);
    if (!lock) return std::free(data);
    blocks_.push_back({data, bytes});
    idle_bytes_ += bytes;
    while (idle_bytes_ > kMostIdleBytes || blocks_.size() > kMostIdleBlocks) {
      std::free(blocks_.front().data);
      idle_bytes_ -= blocks_.front().bytes;
      blocks_.pop_front();
    }
  }

 private:
  struct Block {
    void* data;
    int64_t bytes;
  };

  std::mutex mutex_;
  std::deque<Block> blocks_;
  int64_t idle_bytes_ = 0;
};

IdleBlocks& idle_blocks() {
  static auto* blocks = new IdleBlocks;  // Arrays may be freed after static destructors have run.
  return *blocks;
}

}  // namespace

std::shared_ptr<void> allocate(int64_t bytes) {
  const int64_t alignment = bytes >= 2 * kHugePageBytes ? kHugePageBytes : kCacheLineBytes;
  const int64_t padded = round_up(std::max<int64_t>(bytes, 1), alignment);
  const bool recycled = padded >= kSmallestRecycledBytes && padded <= kMostIdleBytes;
  void* data = recycled ? idle_blocks().take(padded) : nullptr;
  if (!data) {
    data = std::aligned_alloc(alignment, padded);
    if (!data) fail<RunError>("cannot allocate {}", bytes_text(static_cast<double>(bytes)));
    if (alignment == kHugePageBytes) madvise(data, padded, MADV_HUGEPAGE);
  }
  if (!recycled) return {data, std::free};
  return {data, [padded](void* block) { idle_blocks().give(block, padded); }};
}

}  // namespace kintile
