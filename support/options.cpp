#include "support/options.h"

#include <algorithm>
#include <charconv>
#include <cmath>

namespace kintile {
namespace {

/// The position and the length of the first separator of a pair.
std::optional<std::pair<size_t, size_t>> find_separator(const std::string& text) {
  for (const std::string_view separator : {"x", "X", "×", ",", "*"}) {
    if (const size_t at = text.find(separator); at != std::string::npos)
      return std::pair(at, separator.size());
  }
  return {};
}

}  // namespace

std::string trimmed(std::string_view text) {
  constexpr std::string_view kSpace = " \t\r\n";
  const size_t first = text.find_first_not_of(kSpace);
  return first == std::string_view::npos
             ? ""
             : std::string(text.substr(first, text.find_last_not_of(kSpace) - first + 1));
}

double parse_number(std::string_view what, const std::string& text) {
  const std::string digits = trimmed(text);
  const char* end = digits.data() + digits.size();
  double value = 0;
  const auto [stop, error] =
      std::from_chars(digits.data() + (digits.starts_with('+') ? 1 : 0), end, value);
  if (error != std::errc() || stop != end || std::isnan(value))
    fail<ValueError>("{} must be a number, not '{}'", what, text);
  return value;
}

int64_t parse_integer(std::string_view what, const std::string& text) {
  const double value = parse_number(what, text);
  if (value != std::floor(value) || std::abs(value) > 0x1p53)
    fail<ValueError>("{} must be a whole number up to 2^53, not '{}'", what, text);
  return static_cast<int64_t>(value);
}

std::vector<int64_t> parse_sides(std::string_view what, const std::string& text, size_t most) {
  if (!find_separator(text))
    fail<ValueError>("{} must be two numbers, such as 2x3, not '{}'", what, text);
  const std::string part = fmt::format("each part of {} '{}'", what, text);
  std::vector<int64_t> sides;
  std::string rest = text;
  for (auto next = find_separator(rest); next && sides.size() + 1 < most;
       next = find_separator(rest)) {
    sides.push_back(parse_integer(part, rest.substr(0, next->first)));
    rest.erase(0, next->first + next->second);
  }
  sides.push_back(parse_integer(part, rest));
  return sides;
}

std::array<int64_t, 2> parse_pair(std::string_view what, const std::string& text) {
  const std::vector<int64_t> sides = parse_sides(what, text, 2);
  return {sides[0], sides[1]};
}

Options::Options(std::string owner, const std::vector<std::string>& allowed, TextPairs values)
    : owner_(std::move(owner)), values_(std::move(values)) {
  for (const auto& [key, value] : values_) {
    if (std::ranges::count(allowed, key) > 0) continue;
    fail<ValueError>("{} has no option '{}'; its options are: {}", owner_, key,
                     allowed.empty() ? "none" : join(allowed));
  }
}

std::optional<std::string> Options::text(const std::string& key) const {
  const auto found = values_.find(key);
  return found == values_.end() ? std::nullopt : std::optional(found->second);
}

std::optional<double> Options::number(const std::string& key) const {
  const auto given = text(key);
  return given ? std::optional(parse_number(describe(key), *given)) : std::nullopt;
}

std::optional<int64_t> Options::integer(const std::string& key) const {
  const auto given = text(key);
  return given ? std::optional(parse_integer(describe(key), *given)) : std::nullopt;
}

std::optional<std::array<int64_t, 2>> Options::pair(const std::string& key) const {
  const auto given = text(key);
  if (!given) return {};
  return parse_pair(describe(key), find_separator(*given) ? *given : *given + "x" + *given);
}

std::string Options::as_word(const std::string& text) {
  std::string word = lowercase(trimmed(text));
  std::ranges::replace(word, '-', '_');
  if (word == "1" || word == "yes" || word == "on") return "true";
  return word == "0" || word == "no" || word == "off" || word == "none" ? "false" : word;
}

}  // namespace kintile
