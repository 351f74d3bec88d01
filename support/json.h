// Reading and writing the versioned JSON formats.
#pragma once

#include <kintile/schedule.h>

#include <map>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

namespace kintile {

using Json = nlohmann::ordered_json;

/// A parsed file that remembers the line of each value.
class JsonFile;

/// A value in a file. Every error names the file, the line and the key.
class JsonValue {
 public:
  /// Checks that the file is a "kintile-`format`" of at most version `newest`.
  static JsonValue open(const std::string& path, std::string_view format, int newest);

  /// The "format" of a file, such as "kintile-graph".
  static std::string format_of(const std::string& path);

  const Json& raw() const { return *json_; }
  SourceLine where() const;
  [[noreturn]] void refuse(const std::string& reason) const;

  /// Refuses anything but an object with only these keys.
  void allow_keys(const std::vector<std::string>& keys) const;
  JsonValue at(const std::string& key) const;
  /// Empty if the key is missing or null.
  std::optional<JsonValue> find(const std::string& key) const;

  std::vector<JsonValue> items() const;
  /// The list under a key, which may be left out.
  std::vector<JsonValue> items_of(const std::string& key) const;
  std::string text() const;
  std::vector<std::string> texts() const;
  /// Takes 2.0 for 2.
  int64_t integer() const;
  double number() const;
  bool boolean() const;

 private:
  JsonValue(std::shared_ptr<const JsonFile> file, const Json& json, std::string key, size_t order)
      : file_(std::move(file)), json_(&json), key_(std::move(key)), order_(order) {}

  std::shared_ptr<const JsonFile> file_;
  const Json* json_;
  std::string key_;
  size_t order_;  ///< Among the file's values, as they are written.
};

/// The "format" and "version" keys.
Json json_header(std::string_view format, int version);

/// Indented, with each element of a top-level list on one line.
std::string json_text(const Json& document);

}  // namespace kintile
