#include "machine/host_memory.h"

#include <fstream>

namespace kintile {
namespace {

/// Of a list such as "0-7,16-23,31". Zero if there is no file.
int count_listed(const std::filesystem::path& path) {
  std::ifstream file(path);
  int count = 0;
  for (int first = 0; file >> first; file.ignore()) {
    int last = first;
    if (file.peek() == '-') file.ignore() >> last;
    count += last - first + 1;
  }
  return count;
}

}  // namespace

HostMemory read_host_memory(const std::filesystem::path& root) {
  const std::filesystem::path system = root / "sys/devices/system";
  const std::filesystem::path cache = system / "cpu/cpu0/cache/index3";
  HostMemory memory;
  if (int64_t kib = 0; std::ifstream(cache / "size") >> kib) memory.l3_bytes = kib << 10;
  if (const int cpus = count_listed(cache / "shared_cpu_list")) memory.cpus_per_l3 = cpus;
  if (const int nodes = count_listed(system / "node/has_cpu")) memory.nodes = nodes;
  return memory;
}

const HostMemory& host_memory() {
  static const HostMemory memory = read_host_memory("/");
  return memory;
}

}  // namespace kintile
