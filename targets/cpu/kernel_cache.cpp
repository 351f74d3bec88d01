#include "targets/cpu/kernel_cache.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <kintile/errors.h>
#include <spawn.h>
#include <sys/statvfs.h>
#include <sys/wait.h>
#include <unistd.h>

#include <fstream>
#include <future>
#include <map>
#include <random>
#include <sstream>

#include "support/cache_dir.h"
#include "support/files.h"
#include "support/fork_safe_mutex.h"
#include "support/interrupt.h"
#include "support/text.h"
#include "support/threads.h"
#include "support/version.h"

namespace kintile::cpu {
namespace {

namespace fs = std::filesystem;

constexpr size_t kMostCompileThreads = 8;

std::string read_bytes(const fs::path& path) {
  std::ostringstream bytes;
  bytes << std::ifstream(path, std::ios::binary).rdbuf();
  return bytes.str();
}

/// An entry is a shared object followed by this, which the loader ignores. It covers the key too,
/// so an entry under the wrong name is refused.
std::string seal(const std::string& key, std::string_view code) {
  return fingerprint(key + fingerprint(code));
}

KernelFunction open_entry(const fs::path& path, const std::string& key) {
  const std::string bytes = read_bytes(path);
  const size_t code_bytes = bytes.size() - std::min(bytes.size(), key.size());
  if (bytes.substr(code_bytes) != seal(key, std::string_view(bytes).substr(0, code_bytes)))
    return nullptr;
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  return library ? reinterpret_cast<KernelFunction>(dlsym(library, kKernelSymbol)) : nullptr;
}

bool link_shared(const std::string& object, bool is_assembly, const std::string& library) {
  const std::array<const char*, 9> arguments{
      "cc",           "-shared",       "-nostartfiles",
      "-o",           library.c_str(), is_assembly ? "-xassembler" : "-xnone",
      object.c_str(), "-lm",           nullptr};
  posix_spawn_file_actions_t quiet;
  posix_spawn_file_actions_init(&quiet);
  for (const int stream : {STDOUT_FILENO, STDERR_FILENO})
    posix_spawn_file_actions_addopen(&quiet, stream, "/dev/null", O_WRONLY, 0);
  pid_t child = 0;
  const int error = posix_spawnp(&child, arguments[0], &quiet, nullptr,
                                 const_cast<char**>(arguments.data()), environ);
  posix_spawn_file_actions_destroy(&quiet);
  int status = 1;
  while (error == 0 && waitpid(child, &status, 0) < 0 && errno == EINTR) {
  }
  return status == 0;
}

class TemporaryFile {
 public:
  explicit TemporaryFile(const fs::path& beside)
      : path_(fmt::format("{}.{:x}.tmp", beside.string(), std::random_device()())) {}
  TemporaryFile(const TemporaryFile&) = delete;
  TemporaryFile& operator=(const TemporaryFile&) = delete;
  ~TemporaryFile() { unlink(path_.c_str()); }

  const std::string& path() const { return path_; }

 private:
  std::string path_;
};

/// Null, after one warning, if the entry cannot be written, linked or loaded.
KernelFunction build_entry(const KernelSpec& spec, const fs::path& path, const std::string& key) {
  const auto give_up = [&](std::string_view reason) {
    static std::atomic<bool> has_warned = false;
    if (!has_warned.exchange(true)) {
      warn(fmt::format("kernels cannot be kept in '{}', so each process compiles them again: {}",
                       path.parent_path().string(), reason));
    }
    return nullptr;
  };
  if (struct statvfs mount{};
      statvfs(path.parent_path().c_str(), &mount) == 0 && (mount.f_flag & ST_NOEXEC) != 0)
    return give_up("it is mounted noexec; set KINTILE_CACHE_DIR to a folder that is not");
  const TemporaryFile object(path);
  const TemporaryFile library(path);
  // LLVM aborts on a file that it cannot write.
  if (!(std::ofstream(object.path()) << key << std::flush)) return give_up("it cannot be written");
  const bool is_assembly = write_object(spec, host_cpu(), object.path());
  if (!link_shared(object.path(), is_assembly, library.path()))
    return give_up("the linker `cc` is missing, or has failed");
  const std::string code = read_bytes(library.path());
  std::ofstream(library.path(), std::ios::binary | std::ios::app) << seal(key, code);
  if (rename(library.path().c_str(), path.c_str()) != 0) return give_up("it cannot be written");
  if (const KernelFunction function = open_entry(path, key)) return function;
  const char* error = dlerror();
  return give_up(error ? error : "it cannot be written");
}

/// What a killed process left behind.
void remove_stale_files(const fs::path& folder) {
  std::error_code ignored;
  const auto long_ago = fs::file_time_type::clock::now() - std::chrono::hours(1);
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, ignored)) {
    if (entry.path().extension() == ".tmp" && entry.last_write_time(ignored) < long_ago)
      fs::remove(entry.path(), ignored);
  }
}

struct Missing {
  const KernelSpec* spec;
  std::string key;
  KernelFunction function = nullptr;
};

void build_all(std::vector<Missing>& missing, const fs::path& folder) {
  static std::once_flag swept;
  std::call_once(swept, remove_stale_files, folder);
  std::atomic<size_t> next = 0;
  const auto work = [&] {
    try {
      for (size_t at = next++; at < missing.size(); at = next++) {
        Missing& entry = missing[at];
        entry.function = build_entry(*entry.spec, folder / (entry.key + ".so"), entry.key);
        poll_interrupt();
        if (!entry.function) entry.function = compile_in_memory(*entry.spec, host_cpu());
      }
    } catch (...) {
      next = missing.size();
      throw;
    }
  };
  std::vector<std::future<void>> helpers;
  const size_t threads =
      std::min({missing.size(), static_cast<size_t>(usable_cpus()), kMostCompileThreads});
  while (helpers.size() + 1 < threads) helpers.push_back(std::async(std::launch::async, work));
  work();
  for (std::future<void>& helper : helpers) helper.get();
}

}  // namespace

std::vector<KernelFunction> load_kernels(const std::vector<const KernelSpec*>& specs) {
  static ForkSafeMutex mutex;
  static std::map<std::string, KernelFunction> loaded;
  static const std::string versions = fmt::format("{} {} {}\n", release_version(),
                                                  generator_version(), backend_version(host_cpu()));
  std::vector<std::string> keys;
  keys.reserve(specs.size());
  for (const KernelSpec* spec : specs) keys.push_back(fingerprint(versions + to_string(*spec)));

  const std::scoped_lock lock(mutex);
  std::vector<Missing> missing;
  fs::path folder;
  for (size_t at = 0; at < specs.size(); ++at) {
    if (loaded.contains(keys[at]) || std::ranges::count(missing, keys[at], &Missing::key) > 0)
      continue;
    if (folder.empty()) folder = cache_folder("kernels");
    if (const KernelFunction function = open_entry(folder / (keys[at] + ".so"), keys[at])) {
      loaded[keys[at]] = function;
    } else {
      missing.push_back({specs[at], keys[at]});
    }
  }
  if (!missing.empty()) build_all(missing, folder);
  for (const Missing& entry : missing) loaded[entry.key] = entry.function;

  std::vector<KernelFunction> functions;
  functions.reserve(keys.size());
  for (const std::string& key : keys) functions.push_back(loaded.at(key));
  return functions;
}

}  // namespace kintile::cpu
