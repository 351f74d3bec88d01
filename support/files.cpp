#include "support/files.h"

#include <kintile/errors.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <filesystem>
#include <fstream>
#include <system_error>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "support/limits.h"
#include "support/text.h"

namespace kintile {
namespace {

namespace fs = std::filesystem;

std::string last_error() { return std::generic_category().message(errno); }

bool write_directly(const std::string& path, std::string_view contents) {
  std::ofstream file(path, std::ios::binary);
  file.write(contents.data(), static_cast<std::streamsize>(contents.size()));
  file.close();
  return file.good();
}

}  // namespace

std::string read_text_file(const std::string& path) {
  std::error_code ignored;
  if (fs::is_directory(path, ignored)) fail<ValueError>("{}: is a folder, not a file", path);
  std::ifstream file(path, std::ios::binary);
  if (!file) fail<ValueError>("{}: cannot be read: {}", path, last_error());
  std::string text;
  for (std::string chunk(65536, '\0'); file;) {
    file.read(chunk.data(), static_cast<std::streamsize>(chunk.size()));
    text.append(chunk, 0, file.gcount());
    if (text.size() > kMaxFileBytes) {
      fail<ValueError>("{}: is larger than the limit of {}", path, bytes_text(kMaxFileBytes));
    }
  }
  if (text.starts_with("\xff\xfe") || text.starts_with("\xfe\xff")) {
    fail<ValueError>("{}: is UTF-16; save it as UTF-8", path);
  }
  if (const size_t end = utf8_prefix(text); end < text.size()) {
    fail<ValueError>("{}:{}: the byte {} is not valid UTF-8; save the file as UTF-8", path,
                     1 + std::count(text.begin(), text.begin() + static_cast<ptrdiff_t>(end), '\n'),
                     text[end]);
  }
  return text.starts_with("\xef\xbb\xbf") ? text.substr(3) : text;
}

void write_file(const std::string& path, std::string_view contents) {
  static std::atomic<int> counter = 0;
  std::error_code ignored;
  // A rename would replace a link, a pipe or a device instead of writing to it.
  const fs::file_status status = fs::symlink_status(path, ignored);
  if (fs::exists(status) && !fs::is_regular_file(status)) {
    if (write_directly(path, contents)) return;
    fail<ValueError>("{}: cannot be written: {}", path, last_error());
  }
  const std::string temporary = fmt::format("{}.{}-{}.tmp", path, getpid(), counter++);
  if (write_directly(temporary, contents) && rename(temporary.c_str(), path.c_str()) == 0) return;
  const std::string reason = last_error();
  fs::remove(temporary, ignored);
  fail<ValueError>("{}: cannot be written: {}", path, reason);
}

void prepare_folder(const std::string& folder) {
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  if (error || access(folder.c_str(), W_OK) != 0)
    fail<ValueError>("{}: cannot write a folder there{}", folder,
                     error ? ": " + error.message() : "");
}

std::string fingerprint(std::string_view contents) {
  const XXH128_hash_t hash = XXH3_128bits(contents.data(), contents.size());
  return fmt::format("{:016x}{:016x}", hash.high64, hash.low64);
}

}  // namespace kintile
