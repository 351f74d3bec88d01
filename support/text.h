// Small helpers for messages.
#pragma once

#include <fmt/format.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace kintile {

/// How many bytes at the start of `text` are well-formed UTF-8.
size_t utf8_prefix(std::string_view text);

/// `text` with each byte that is not part of well-formed UTF-8 written as \xNN.
std::string as_utf8(std::string_view text);

/// The message is UTF-8 whatever bytes it quotes, as Python cannot show any other.
template <typename Failure, typename... Args>
[[noreturn]] void fail(fmt::format_string<Args...> format, Args&&... args) {
  throw Failure(as_utf8(fmt::format(format, std::forward<Args>(args)...)));
}

std::string join(const std::vector<std::string>& parts, std::string_view separator = ", ");

template <typename Items, typename ToText>
std::string join_as(const Items& items, ToText to_text, std::string_view separator = ", ") {
  std::vector<std::string> parts;
  for (const auto& item : items) parts.emplace_back(to_text(item));
  return join(parts, separator);
}

std::string lowercase(std::string_view text);

/// A C++ string literal that holds `text`.
std::string quote(std::string_view text);

/// "[2, 3]"
std::string shape_text(const std::vector<int64_t>& shape);

/// "1.25 MB", in powers of 1024.
std::string bytes_text(double bytes);

/// "3.2 ms"
std::string seconds_text(double seconds);

/// Refuses a name that is empty, too long, not UTF-8, or holds a control character.
void check_name(std::string_view what, const std::string& name);

template <typename... Visitors>
struct Overloaded : Visitors... {
  using Visitors::operator()...;
};

}  // namespace kintile
