// What the host's cores share.
#pragma once

#include <cstdint>
#include <filesystem>

namespace kintile {

struct HostMemory {
  /// Of one last-level cache, and the processors under it. The defaults are typical of a server.
  int64_t l3_bytes = int64_t{32} << 20;
  int cpus_per_l3 = 16;
  int nodes = 1;  ///< NUMA nodes, each with memory channels of its own.
};

/// From Linux's sysfs, below `root`.
HostMemory read_host_memory(const std::filesystem::path& root);
const HostMemory& host_memory();

}  // namespace kintile
