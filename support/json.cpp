#include "support/json.h"

#include <kintile/errors.h>

#include <algorithm>
#include <cmath>
#include <set>
#include <sstream>

#include "support/files.h"
#include "support/limits.h"
#include "support/text.h"

namespace kintile {

class JsonFile {
 public:
  explicit JsonFile(const std::string& file_path)
      : path(as_utf8(file_path)), text_(read_text_file(file_path)) {
    std::istringstream stream(text_);
    const auto record = [&](int depth, Json::parse_event_t event, const Json& value) {
      // The parser has read one character past a number.
      advance_line(
          std::max<std::streamoff>(stream.rdbuf()->pubseekoff(0, std::ios::cur, std::ios::in), 1) -
          1);
      on_event(depth, event, value);
      return true;
    };
    try {
      root = Json::parse(stream, record);
    } catch (const Json::exception& error) {
      const std::string message = error.what();
      fail<ValueError>("{}: is not valid JSON: {}", path, message.substr(message.find(']') + 2));
    }
  }

  struct Entry {
    int line;
    size_t next;  ///< The first value after this one's children.
  };

  std::string path;  ///< For messages.
  Json root;
  std::vector<Entry> entries;

 private:
  void advance_line(std::streamoff position) {
    line_ +=
        static_cast<int>(std::count(text_.begin() + position_, text_.begin() + position, '\n'));
    position_ = position;
  }

  void on_event(int depth, Json::parse_event_t event, const Json& value) {
    using Event = Json::parse_event_t;
    constexpr size_t kMaxKeys = 1024;  // An ordered object finds its keys by linear search.
    if (depth > kMaxExprDepth + 8) {
      fail<ValueError>("{}:{}: is nested deeper than the limit of {}", path, line_, kMaxExprDepth);
    }
    if (event == Event::key) {
      std::set<std::string>& keys = open_.back().second;
      if (!keys.insert(value.get<std::string>()).second) {
        fail<ValueError>("{}:{}: the key {} is given twice", path, line_, value.dump());
      }
      if (keys.size() > kMaxKeys) fail<ValueError>("{}:{}: too many keys", path, line_);
    } else if (event == Event::object_end || event == Event::array_end) {
      entries[open_.back().first].next = entries.size();
      open_.pop_back();
    } else {
      if (event != Event::value) open_.emplace_back(entries.size(), std::set<std::string>());
      entries.push_back({line_, entries.size() + 1});
    }
  }

  std::string text_;
  std::streamoff position_ = 0;
  int line_ = 1;
  std::vector<std::pair<size_t, std::set<std::string>>> open_;
};

JsonValue JsonValue::open(const std::string& path, std::string_view format, int newest) {
  const auto file = std::make_shared<const JsonFile>(path);
  JsonValue root(file, file->root, "", 0);
  const std::string wanted = fmt::format("kintile-{}", format);
  if (const JsonValue found = root.at("format"); found.text() != wanted) {
    found.refuse(fmt::format("is \"{}\", but a \"{}\" file is needed", found.text(), wanted));
  }
  if (const JsonValue version = root.at("version");
      version.integer() < 1 || version.integer() > newest) {
    version.refuse(fmt::format("is {}, but this release reads versions 1 to {}; upgrade Kintile",
                               version.integer(), newest));
  }
  return root;
}

std::string JsonValue::format_of(const std::string& path) {
  const auto file = std::make_shared<const JsonFile>(path);
  return JsonValue(file, file->root, "", 0).at("format").text();
}

SourceLine JsonValue::where() const { return {file_->path, file_->entries[order_].line}; }

void JsonValue::refuse(const std::string& reason) const {
  fail<ValueError>("{}:{}: {}{}", file_->path, where().line,
                   key_.empty() ? "" : fmt::format("'{}': ", key_), reason);
}

void JsonValue::allow_keys(const std::vector<std::string>& keys) const {
  if (!json_->is_object()) refuse("must be an object");
  for (const auto& [key, value] : json_->items()) {
    if (std::ranges::count(keys, key) == 0 && !value.is_null()) {
      at(key).refuse("unknown key; the keys here are " + join(keys));
    }
  }
}

std::optional<JsonValue> JsonValue::find(const std::string& key) const {
  if (!json_->is_object()) refuse("must be an object");
  size_t order = order_ + 1;
  for (auto item = json_->begin(); item != json_->end(); ++item) {
    if (item.key() == key && !item->is_null()) return JsonValue(file_, *item, key, order);
    order = file_->entries[order].next;
  }
  return {};
}

JsonValue JsonValue::at(const std::string& key) const {
  const std::optional<JsonValue> found = find(key);
  if (!found) refuse(fmt::format("the key '{}' is missing", key));
  return *found;
}

std::vector<JsonValue> JsonValue::items() const {
  if (!json_->is_array()) refuse("must be a list");
  std::vector<JsonValue> values;
  size_t order = order_ + 1;
  for (const Json& item : *json_) {
    values.push_back({file_, item, key_, order});
    order = file_->entries[order].next;
  }
  return values;
}

std::vector<JsonValue> JsonValue::items_of(const std::string& key) const {
  const std::optional<JsonValue> list = find(key);
  return list ? list->items() : std::vector<JsonValue>();
}

std::string JsonValue::text() const {
  if (!json_->is_string()) refuse("must be a string");
  return json_->get<std::string>();
}

std::vector<std::string> JsonValue::texts() const {
  std::vector<std::string> values;
  for (const JsonValue& item : items()) values.push_back(item.text());
  return values;
}

int64_t JsonValue::integer() const {
  const bool too_large = json_->is_number_unsigned() && json_->get<uint64_t>() > INT64_MAX;
  if (json_->is_number_integer() && !too_large) return json_->get<int64_t>();
  const double value = number();
  if (value != std::floor(value) || std::abs(value) > 0x1p53) refuse("must be a whole number");
  return static_cast<int64_t>(value);
}

double JsonValue::number() const {
  if (!json_->is_number()) refuse("must be a number");
  return json_->get<double>();
}

bool JsonValue::boolean() const {
  if (!json_->is_boolean()) refuse("must be true or false");
  return json_->get<bool>();
}

Json json_header(std::string_view format, int version) {
  return {{"format", fmt::format("kintile-{}", format)}, {"version", version}};
}

std::string json_text(const Json& document) {
  std::vector<std::string> members;
  for (const auto& [key, value] : document.items()) {
    const bool one_a_line = value.is_array() && !value.empty() && value[0].is_object();
    const auto line = [](const Json& item) { return "    " + item.dump(); };
    members.push_back(
        fmt::format("  {}: {}", Json(key).dump(),
                    one_a_line ? "[\n" + join_as(value, line, ",\n") + "\n  ]" : value.dump()));
  }
  return "{\n" + join(members, ",\n") + "\n}\n";
}

}  // namespace kintile
