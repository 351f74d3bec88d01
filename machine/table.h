#pragma once

#include <toml++/toml.h>

#include <algorithm>
#include <cmath>

#include <kintile/errors.h>
#include "machine/spec.h"
#include "support/limits.h"
#include "support/text.h"

namespace kintile {

// Wide enough for any chip, and narrow enough that no time overflows.
inline constexpr double kSmallestRate = 1e-6;
inline constexpr double kLargestValue = 1e15;

/// A table of a machine file. Every error names the file, the line and the key.
class Table {
 public:
  Table(const toml::table& table, std::string origin, std::string prefix)
      : table_(table), origin_(std::move(origin)), prefix_(std::move(prefix)) {}

  [[noreturn]] void refuse(const std::string& key, const std::string& reason) const {
    const toml::node& place = has(key) ? *table_.get(key) : table_;
    fail<ValueError>("{}:{}: '{}{}' {}", origin_, std::max<int64_t>(place.source().begin.line, 1),
                     prefix_, key, reason);
  }

  void allow_keys(const std::vector<std::string>& keys) const {
    for (const std::string& key : this->keys()) {
      if (std::ranges::count(keys, key) == 0) {
        refuse(key, "is an unknown key; the keys here are " + join(keys));
      }
    }
  }

  std::vector<std::string> keys() const {
    std::vector<std::string> names;
    for (const auto& [key, value] : table_) names.emplace_back(key.str());
    return names;
  }

  bool has(const std::string& key) const { return table_.contains(key); }

  Table table(const std::string& key) const {
    const toml::table* inner = at(key).as_table();
    if (!inner) refuse(key, "must be a table");
    return {*inner, origin_, prefix_ + key + "."};
  }

  double rate(const std::string& key) const { return number(key, at(key), kSmallestRate); }
  double cycles(const std::string& key) const { return has(key) ? number(key, at(key), 0) : 0; }
  int64_t count(const std::string& key) const { return whole(key, at(key), kLargestValue); }

  bool flag(const std::string& key, bool otherwise) const {
    if (!has(key)) return otherwise;
    if (!at(key).is_boolean()) refuse(key, "must be true or false");
    return at(key).value_or(otherwise);
  }

  std::string text(const std::string& key) const { return string(key, at(key)); }

  std::vector<std::string> texts(const std::string& key) const {
    std::vector<std::string> values;
    for (const toml::node& item : list(key)) values.push_back(string(key, item));
    return values;
  }

  std::vector<int> counts(const std::string& key, size_t length) const {
    std::vector<int> values;
    for (const toml::node& item : list(key)) {
      values.push_back(static_cast<int>(whole(key, item, kMaxMeshTiles)));
    }
    if (values.size() != length) refuse(key, fmt::format("must be a list of {} numbers", length));
    return values;
  }

  /// Distinct, rising numbers from zero to below `end`.
  std::vector<int> positions(const std::string& key, int end) const {
    std::vector<int> values;
    for (const toml::node& item : list(key)) {
      values.push_back(position(key, item, end));
      if (values.size() > 1 && values.back() <= values.end()[-2]) refuse(key, "must be rising");
    }
    return values;
  }

  std::vector<Coord> places(const std::string& key, Mesh grid) const {
    std::vector<Coord> values;
    for (const toml::node& item : list(key)) {
      const toml::array* pair = item.as_array();
      if (!pair || pair->size() != 2) refuse(key, "must be a list of [row, column] pairs");
      const Coord place{position(key, (*pair)[0], grid.rows), position(key, (*pair)[1], grid.cols)};
      if (std::ranges::count(values, place) > 0) refuse(key, "has " + to_string(place) + " twice");
      values.push_back(place);
    }
    return values;
  }

  Mesh mesh(const std::string& key) const {
    const std::vector<int> values = counts(key, 2);
    return {values[0], values[1]};
  }

  LinkSpec link(const std::string& name) const {
    return {rate(name + "_bytes_per_cycle"), cycles(name + "_cycles")};
  }

 private:
  const toml::node& at(const std::string& key) const {
    if (!has(key)) refuse(key, "is missing");
    return *table_.get(key);
  }

  const toml::array& list(const std::string& key) const {
    const toml::array* items = at(key).as_array();
    if (!items || items->empty()) refuse(key, "must be a list that is not empty");
    return *items;
  }

  std::string string(const std::string& key, const toml::node& node) const {
    if (!node.is_string()) refuse(key, "must be a string");
    return node.value_or(std::string());
  }

  double number(const std::string& key, const toml::node& node, double least) const {
    const double value = node.is_number() ? node.value_or(-1.0) : -1;
    if (!(value >= least && value <= kLargestValue)) {
      refuse(key, fmt::format("must be a {} number, from {:g} to {:g}",
                              least > 0 ? "positive" : "non-negative", least, kLargestValue));
    }
    return value;
  }

  int64_t whole(const std::string& key, const toml::node& node, double most) const {
    const double value = number(key, node, 1);
    if (value != std::floor(value) || value > most) {
      refuse(key, fmt::format("must be a whole number from 1 to {:g}", most));
    }
    return static_cast<int64_t>(value);
  }

  int position(const std::string& key, const toml::node& node, int end) const {
    const double value = node.is_number() ? node.value_or(-1.0) : -1;
    if (!(value >= 0 && value < end) || value != std::floor(value))
      refuse(key, fmt::format("must hold whole numbers from 0 to {}", end - 1));
    return static_cast<int>(value);
  }

  const toml::table& table_;
  std::string origin_;
  std::string prefix_;
};

}  // namespace kintile
