// How many threads work on the host.
#pragma once

#include <filesystem>
#include <optional>

namespace kintile {

/// OpenMP's count. That is a setting of each thread, so one that has not changed its own takes
/// PyTorch's, or else the one that the main thread had when it last came here. A count that only
/// stands for "all of the computer" is cut to `usable_cpus`.
int thread_count();

/// The processors that this process may run on, or fewer if its cgroup's quota pays for fewer.
int usable_cpus();

/// The least CPU quota of this process's cgroups and their parents, in processors. `root` is where
/// /proc and the mounts are found.
std::optional<double> cpu_quota(const std::filesystem::path& root = "/");

}  // namespace kintile
