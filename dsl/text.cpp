#include "dsl/text.h"

#include <kintile/errors.h>

#include <algorithm>
#include <bit>
#include <cctype>

#include "dsl/limits.h"

namespace kintile {
namespace {

bool is_utf8(std::string_view text) {
  int owed = 0;
  for (const unsigned char byte : text) {
    const int ones = std::countl_one(byte);
    if ((ones == 1) != (owed > 0) || ones > 4) return false;
    owed = ones == 1 ? owed - 1 : std::max(ones - 1, 0);
  }
  return owed == 0;
}

}  // namespace

std::string join(const std::vector<std::string>& parts, std::string_view separator) {
  std::string text;
  for (const std::string& part : parts) {
    if (&part != parts.data()) text += separator;
    text += part;
  }
  return text;
}

std::string lowercase(std::string_view text) {
  std::string lower(text);
  for (char& c : lower) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return lower;
}

std::string quote(std::string_view text) {
  std::string literal = "\"";
  for (const char c : text) {
    if (c == '"' || c == '\\') literal += '\\';
    literal += c;
  }
  return literal + '"';
}

std::string shape_text(const std::vector<int64_t>& shape) {
  return "[" + join_as(shape, [](int64_t size) { return std::to_string(size); }) + "]";
}

std::string bytes_text(double bytes) {
  if (bytes < 1000) return fmt::format("{:.0f} bytes", bytes);
  for (const char* unit : {"KB", "MB", "GB", "TB"}) {
    bytes /= 1024;
    if (bytes < 999.5) return fmt::format("{:.3g} {}", bytes, unit);
  }
  return fmt::format("{:.3g} PB", bytes / 1024);
}

std::string seconds_text(double seconds) {
  if (seconds >= 0.9995) return fmt::format("{:.2f} s", seconds);
  if (seconds >= 0.9995e-3) return fmt::format("{:.3g} ms", seconds * 1e3);
  return fmt::format("{:.3g} us", seconds * 1e6);
}

void check_name(std::string_view what, const std::string& name) {
  if (name.empty()) fail<ValueError>("the name of {} is empty", what);
  if (name.size() > kMaxNameBytes) {
    fail<ValueError>("the name of {} has {} bytes; the limit is {}", what, name.size(),
                     kMaxNameBytes);
  }
  const auto is_control = [](unsigned char c) { return std::iscntrl(c) != 0; };
  if (!is_utf8(name) || std::ranges::any_of(name, is_control)) {
    fail<ValueError>("the name of {} must be UTF-8 with no control characters", what);
  }
}

}  // namespace kintile
