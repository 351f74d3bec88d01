#include "support/cache_dir.h"

#include <kintile/errors.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdlib>
#include <map>

#include "support/fork_safe_mutex.h"
#include "support/text.h"

namespace kintile {
namespace {

namespace fs = std::filesystem;

fs::path from_environment(const char* name) {
  const char* value = std::getenv(name);
  return value ? value : "";
}

fs::path wanted_root() {
  if (fs::path own = from_environment("KINTILE_CACHE_DIR"); !own.empty()) return own;
  if (const fs::path shared = from_environment("XDG_CACHE_HOME"); !shared.empty())
    return shared / "kintile";
  const fs::path home = from_environment("HOME");
  return home.empty() ? home : home / ".cache" / "kintile";
}

/// Makes the folder if need be. Returns why it cannot be used, or nothing.
std::string objection_to(const fs::path& folder) {
  std::error_code ignored;
  fs::create_directories(folder.parent_path(), ignored);
  mkdir(folder.c_str(), S_IRWXU);
  struct stat status{};
  if (stat(folder.c_str(), &status) != 0 || !S_ISDIR(status.st_mode)) return "it cannot be created";
  const bool shared_group = (status.st_mode & S_IWGRP) != 0 && status.st_gid != getegid();
  if (status.st_uid != geteuid() || (status.st_mode & S_IWOTH) != 0 || shared_group)
    return "others can write to it";
  return access(folder.c_str(), W_OK | X_OK) == 0 ? "" : "it cannot be written";
}

/// Removed at exit by the process that made it, and not by a forked child.
class PrivateFolder {
 public:
  PrivateFolder() {
    std::error_code error;
    std::string pattern = fs::temp_directory_path(error) / "kintile-XXXXXX";
    if (error || !mkdtemp(pattern.data()))
      fail<RunError>("no folder can be written for compiled kernels; set KINTILE_CACHE_DIR");
    path_ = pattern;
  }
  PrivateFolder(const PrivateFolder&) = delete;
  PrivateFolder& operator=(const PrivateFolder&) = delete;
  ~PrivateFolder() {
    std::error_code ignored;
    if (getpid() == owner_) fs::remove_all(path_, ignored);
  }

  const fs::path& path() const { return path_; }

 private:
  fs::path path_;
  pid_t owner_ = getpid();
};

}  // namespace

void warn(std::string_view message) { fmt::print(stderr, "kintile: warning: {}\n", message); }

fs::path cache_folder(std::string_view name) {
  static ForkSafeMutex mutex;
  static std::map<fs::path, bool> refused;
  const std::scoped_lock lock(mutex);
  const fs::path root = wanted_root();
  if (!refused[root]) {
    std::string objection =
        root.empty() ? "neither KINTILE_CACHE_DIR nor HOME is set" : objection_to(root);
    if (objection.empty()) objection = objection_to(root / name);
    if (objection.empty()) return fs::absolute(root / name);
    warn(fmt::format("not using the cache folder '{}', as {}; using a temporary one", root.string(),
                     objection));
    refused[root] = true;
  }
  static const PrivateFolder fallback;
  fs::create_directories(fallback.path() / name);
  return fallback.path() / name;
}

}  // namespace kintile
