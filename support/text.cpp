#include "support/text.h"

#include <kintile/errors.h>

#include <algorithm>
#include <bit>
#include <cctype>

#include "support/limits.h"

namespace kintile {
namespace {

/// Of the character that starts `text`, or 0 if it is not well-formed.
size_t character_bytes(std::string_view text) {
  const size_t bytes = std::countl_one(static_cast<unsigned char>(text[0]));
  if (bytes == 0) return 1;
  if (bytes == 1 || bytes > std::min<size_t>(4, text.size())) return 0;
  uint32_t code = static_cast<unsigned char>(text[0]) & (0x7fU >> bytes);
  for (const unsigned char byte : text.substr(1, bytes - 1)) {
    if (std::countl_one(byte) != 1) return 0;
    code = code << 6 | (byte & 0x3fU);
  }
  const bool is_overlong = code < (bytes == 2 ? 0x80U : bytes == 3 ? 0x800U : 0x10000U);
  const bool is_surrogate = code >= 0xd800 && code <= 0xdfff;
  return is_overlong || is_surrogate || code > 0x10ffff ? 0 : bytes;
}

}  // namespace

size_t utf8_prefix(std::string_view text) {
  size_t end = 0;
  while (end < text.size()) {
    const size_t bytes = character_bytes(text.substr(end));
    if (bytes == 0) break;
    end += bytes;
  }
  return end;
}

std::string as_utf8(std::string_view text) {
  std::string result;
  for (size_t end = utf8_prefix(text); end < text.size(); end = utf8_prefix(text)) {
    result += text.substr(0, end);
    result += fmt::format("\\x{:02x}", static_cast<unsigned char>(text[end]));
    text.remove_prefix(end + 1);
  }
  return result += text;
}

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
  if (utf8_prefix(name) < name.size() || std::ranges::any_of(name, is_control)) {
    fail<ValueError>("the name of {} must be UTF-8 with no control characters", what);
  }
}

}  // namespace kintile
