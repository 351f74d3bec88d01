#include "support/threads.h"

#include <dlfcn.h>
#include <omp.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cmath>
#include <fstream>
#include <iterator>
#include <sstream>
#include <thread>
#include <vector>

namespace kintile {
namespace {

namespace fs = std::filesystem;

bool lists_cpu(const std::string& controllers) {
  return ("," + controllers + ",").find(",cpu,") != std::string::npos;
}

/// Version 2 has one hierarchy, which lists no controllers.
std::optional<fs::path> own_cgroup(const fs::path& root, bool is_v2) {
  std::ifstream file(root / "proc/self/cgroup");
  for (std::string number, controllers, path; std::getline(file, number, ':') &&
                                              std::getline(file, controllers, ':') &&
                                              std::getline(file, path);) {
    if (is_v2 ? controllers.empty() : lists_cpu(controllers)) return path;
  }
  return {};
}

/// No limit is written "max" in version 2, and -1 in version 1.
std::optional<double> quota_in(const fs::path& folder, bool is_v2) {
  double quota = 0;
  double period = 0;
  if (is_v2) {
    std::ifstream(folder / "cpu.max") >> quota >> period;
  } else {
    std::ifstream(folder / "cpu.cfs_quota_us") >> quota;
    std::ifstream(folder / "cpu.cfs_period_us") >> period;
  }
  return quota > 0 && period > 0 ? std::optional(quota / period) : std::nullopt;
}

bool is_main_thread() {
  thread_local const bool is_main = gettid() == getpid();
  return is_main;
}

/// What every thread starts with. OpenMP tells it only to a thread that has not changed it.
int initial_count() {
  static const int count = [] {
    int found = 1;
    std::thread([&] { found = omp_get_max_threads(); }).join();
    return found;
  }();
  return count;
}

/// PyTorch keeps one count for the process, and sets it in each thread when that first asks for it.
bool took_pytorchs_count() {
  void* library = dlopen("libtorch_cpu.so", RTLD_LAZY | RTLD_NOLOAD);
  if (!library) return false;
  const auto get_num_threads =
      reinterpret_cast<int (*)()>(dlsym(library, "_ZN2at15get_num_threadsEv"));
  if (get_num_threads) get_num_threads();
  dlclose(library);
  return get_num_threads != nullptr;
}

std::atomic<int> main_count = is_main_thread() ? omp_get_max_threads() : 0;

int requested_count() {
  const int own = omp_get_max_threads();
  if (is_main_thread()) {
    main_count.store(own, std::memory_order_relaxed);
    return own;
  }
  if (own != initial_count()) return own;
  thread_local const bool follows_pytorch = took_pytorchs_count();
  const int shared = main_count.load(std::memory_order_relaxed);
  return follows_pytorch || shared == 0 ? omp_get_max_threads() : shared;
}

}  // namespace

std::optional<double> cpu_quota(const fs::path& root) {
  std::optional<double> least;
  std::ifstream mounts(root / "proc/self/mountinfo");
  for (std::string line; std::getline(mounts, line);) {
    // ID PARENT DEVICE ROOT MOUNT_POINT OPTIONS... - TYPE SOURCE CONTROLLERS
    std::istringstream stream(line);
    const std::vector<std::string> words{std::istream_iterator<std::string>(stream), {}};
    if (words.size() < 10) continue;
    const std::string& type = words[words.size() - 3];
    const bool is_v2 = type == "cgroup2";
    if (!is_v2 && (type != "cgroup" || !lists_cpu(words.back()))) continue;
    const std::optional<fs::path> own = own_cgroup(root, is_v2);
    if (!own) continue;
    // A container mounts only its own part of the hierarchy.
    const fs::path steps = own->lexically_relative(words[3]);
    if (steps.empty() || *steps.begin() == "..") continue;
    fs::path folder = root / fs::path(words[4]).relative_path();
    for (const fs::path& step : "." / steps) {
      const std::optional<double> quota = quota_in(folder /= step, is_v2);
      if (quota && (!least || *quota < *least)) least = quota;
    }
  }
  return least;
}

int usable_cpus() {
  static const int count = [] {
    const double cpus = omp_get_num_procs();
    return static_cast<int>(std::min(cpus, std::ceil(cpu_quota().value_or(cpus))));
  }();
  return count;
}

int thread_count() {
  static const int cpus = omp_get_num_procs();
  static const bool is_chosen = std::getenv("OMP_NUM_THREADS") != nullptr;
  const int count = requested_count();
  // OpenMP starts with every processor, and PyTorch with every core, which may be two processors.
  const bool is_whole_computer = !is_chosen && (count == cpus || 2 * count == cpus);
  return is_whole_computer ? std::min(count, usable_cpus()) : count;
}

}  // namespace kintile
