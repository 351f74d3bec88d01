// Values that people type: on the command line, or as the keywords of a ready kernel.
#pragma once

#include <kintile/errors.h>

#include <array>
#include <map>
#include <optional>

#include "support/text.h"

namespace kintile {

using TextPairs = std::map<std::string, std::string>;

std::string trimmed(std::string_view text);

/// `what` names the value in the error.
double parse_number(std::string_view what, const std::string& text);
/// Takes "2.0" for 2.
int64_t parse_integer(std::string_view what, const std::string& text);
/// "2x3", "2X3", "2×3" or "2,3".
std::array<int64_t, 2> parse_pair(std::string_view what, const std::string& text);
/// The same, with up to `most` numbers.
std::vector<int64_t> parse_sides(std::string_view what, const std::string& text, size_t most);

class Options {
 public:
  /// Refuses a key that is not `allowed`.
  Options(std::string owner, const std::vector<std::string>& allowed, TextPairs values);

  std::optional<std::string> text(const std::string& key) const;
  std::optional<double> number(const std::string& key) const;
  std::optional<int64_t> integer(const std::string& key) const;
  /// One number stands for two.
  std::optional<std::array<int64_t, 2>> pair(const std::string& key) const;
  bool flag(const std::string& key) const {
    return choice<bool>(key, {{"false", false}, {"true", true}});
  }

  /// The first choice is the default.
  template <typename T>
  T choice(const std::string& key, const std::vector<std::pair<std::string, T>>& choices) const {
    const std::string word = as_word(text(key).value_or(choices[0].first));
    for (const auto& [name, value] : choices) {
      if (name == word) return value;
    }
    fail<ValueError>("{} is '{}'; it takes {}", describe(key), *text(key),
                     join_as(choices, [](const auto& entry) { return entry.first; }));
  }

 private:
  /// In lower case, with the other spellings of true and false folded in.
  static std::string as_word(const std::string& text);
  std::string describe(const std::string& key) const { return fmt::format("{}: {}", owner_, key); }

  std::string owner_;
  TextPairs values_;
};

/// The entry of a catalog that has this name, in any case.
template <typename Entry>
const Entry& find_entry(const std::vector<Entry>& catalog, const std::string& name,
                        std::string_view what) {
  for (const Entry& entry : catalog) {
    if (entry.name == lowercase(name)) return entry;
  }
  fail<ValueError>("unknown {} '{}'; give a .json file, or one of {}", what, name,
                   join_as(catalog, [](const Entry& entry) { return entry.name; }));
}

}  // namespace kintile
