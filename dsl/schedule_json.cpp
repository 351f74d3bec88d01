#include "dsl/directives.h"
#include "dsl/serialize.h"
#include "support/files.h"

namespace kintile {
namespace {

constexpr int kVersion = 1;

template <typename T>
Json or_null(const std::optional<T>& value) {
  return value ? Json(*value) : Json();
}

struct CallWriter {
  Json operator()(const GroupCall& c) const {
    return {{"call", "group"}, {"rows", or_null(c.rows)}, {"cols", or_null(c.cols)}};
  }
  Json operator()(const DistributeCall& c) const {
    return {{"call", "distribute"},
            {"dims", c.dims},
            {"axis", to_string(c.axis)},
            {"cyclic", c.cyclic}};
  }
  Json operator()(const TileCall& c) const {
    return {{"call", "tile"}, {"dim", c.dim}, {"size", or_null(c.size)}};
  }
  Json operator()(const RotateCall& c) const {
    Json json{{"call", "rotate"}, {"dim", c.dim}};
    for (const Axis axis : c.axes) json["axes"].push_back(to_string(axis));
    return json;
  }
  Json operator()(const FetchCall& c) const {
    return {{"call", "fetch"},
            {"tensor", c.tensor},
            {"at", or_null(c.at)},
            {"buffers", or_null(c.buffers)}};
  }
  Json operator()(const PlaceCall& c) const {
    Json json{{"call", "place"}, {"tensor", c.tensor}};
    for (const auto& [dim, axis] : c.axes) {
      json["axes"].push_back({{"dim", dim}, {"axis", to_string(axis)}});
    }
    return json;
  }
  Json operator()(const StageCall& c) const { return {{"call", "stage"}, {"func", c.func}}; }
  Json operator()(const RegistersCall& c) const {
    Json json{{"call", "registers"}};
    for (const auto& [dim, size] : c.block) {
      json["block"].push_back({{"dim", dim}, {"size", or_null(size)}});
    }
    return json;
  }
};

Axis read_axis(const JsonValue& json) {
  for (const Axis axis : {Groups, Rows, Cols, Tiles}) {
    if (lowercase(json.text()) == lowercase(to_string(axis))) return axis;
  }
  json.refuse(
      fmt::format("unknown axis '{}'; the axes are Groups, Rows, Cols and Tiles", json.text()));
}

OpenSize read_size(const JsonValue& json, const std::string& key) {
  const auto value = json.find(key);
  return value ? OpenSize(value->integer()) : std::nullopt;
}

Call read_call(const JsonValue& json) {
  const std::string name = json.at("call").text();
  if (name == "group") {
    json.allow_keys({"call", "rows", "cols"});
    return GroupCall{read_size(json, "rows"), read_size(json, "cols")};
  }
  if (name == "distribute") {
    json.allow_keys({"call", "dims", "axis", "cyclic"});
    const auto cyclic = json.find("cyclic");
    return DistributeCall{json.at("dims").texts(), read_axis(json.at("axis")),
                          cyclic && cyclic->boolean()};
  }
  if (name == "tile") {
    json.allow_keys({"call", "dim", "size"});
    return TileCall{json.at("dim").text(), read_size(json, "size")};
  }
  if (name == "rotate") {
    json.allow_keys({"call", "dim", "axes"});
    RotateCall call{json.at("dim").text(), {}};
    for (const JsonValue& axis : json.at("axes").items()) call.axes.push_back(read_axis(axis));
    if (call.axes.empty()) json.at("axes").refuse("must name Rows, Cols or Tiles");
    return call;
  }
  if (name == "fetch") {
    json.allow_keys({"call", "tensor", "at", "buffers"});
    FetchCall call{json.at("tensor").text(), {}, read_size(json, "buffers")};
    if (const auto at = json.find("at")) call.at = at->text();
    return call;
  }
  if (name == "place") {
    json.allow_keys({"call", "tensor", "axes"});
    PlaceCall call{json.at("tensor").text(), {}};
    for (const JsonValue& entry : json.at("axes").items()) {
      entry.allow_keys({"dim", "axis"});
      call.axes.emplace_back(entry.at("dim").text(), read_axis(entry.at("axis")));
    }
    return call;
  }
  if (name == "stage") {
    json.allow_keys({"call", "func"});
    return StageCall{json.at("func").text()};
  }
  if (name == "registers") {
    json.allow_keys({"call", "block"});
    RegistersCall call;
    for (const JsonValue& entry : json.at("block").items()) {
      entry.allow_keys({"dim", "size"});
      call.block.emplace_back(entry.at("dim").text(), read_size(entry, "size"));
    }
    return call;
  }
  json.at("call").refuse(
      fmt::format("unknown call '{}'; the calls are group, distribute, tile, rotate, fetch, place, "
                  "stage and registers",
                  name));
}

}  // namespace

Json to_json(const Schedule& schedule) {
  Json json = json_header("schedule", kVersion);
  json["algorithm"] = schedule.algorithm().name();
  json["calls"] = Json::array();
  for (const Directive& directive : schedule.data().directives) {
    json["calls"].push_back(std::visit(CallWriter(), directive.call));
  }
  return json;
}

Schedule schedule_from_calls(const JsonValue& calls, const Algorithm& algorithm) {
  Directives directives;
  for (const JsonValue& call : calls.items()) directives.push_back({read_call(call), call.where()});
  return make_schedule(algorithm, directives);
}

void Schedule::save(const std::string& path) const { write_file(path, json_text(to_json(*this))); }

Schedule Schedule::load(const std::string& path, const Algorithm& algorithm) {
  const JsonValue root = JsonValue::open(path, "schedule", kVersion);
  root.allow_keys({"format", "version", "algorithm", "calls"});
  return schedule_from_calls(root.at("calls"), algorithm);
}

}  // namespace kintile
