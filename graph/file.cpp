// A graph as JSON. docs/files.md describes the format.
#include <charconv>
#include <cmath>

#include "dsl/arrays.h"
#include "dsl/nodes.h"
#include "dsl/serialize.h"
#include "dsl/signature.h"
#include "graph/data.h"
#include "support/files.h"
#include "support/limits.h"
#include "support/text.h"

namespace kintile {
namespace graph {
namespace {

constexpr int kVersion = 1;
constexpr std::array<std::string_view, 4> kOrigins{"input", "weight", "constant", "computed"};

template <typename Items, typename ToJson>
Json list_of(const Items& items, ToJson convert) {
  Json list = Json::array();
  for (const auto& item : items) list.push_back(convert(item));
  return list;
}

Json sizes_json(const std::vector<Expr>& sizes) {
  return list_of(sizes, [](const Expr& size) { return to_json(size); });
}

Json views_json(const std::vector<ViewOf<Expr>>& views) {
  return list_of(views, [](const ViewOf<Expr>& view) {
    return Json::array(
        {view.buffer, to_json(view.offset), sizes_json(view.shape), sizes_json(view.strides)});
  });
}

Json buffer_json(const BufferOf<Expr>& buffer) {
  Json json{{"name", buffer.name},
            {"origin", kOrigins[static_cast<size_t>(buffer.origin)]},
            {"dtype", kintile::to_string(buffer.type)},
            {"shape", sizes_json(buffer.shape)}};
  if (buffer.stays && buffer.origin == Origin::Input) json["stays"] = true;
  if (buffer.values) json["values"] = Json::array();
  for (int64_t at = 0; buffer.values && at < buffer.values->size(); ++at) {
    const Scalar value = load_element(buffer.values->raw_data(), buffer.type, at);
    json["values"].push_back(!is_float(buffer.type)      ? Json(value.integer)
                             : std::isfinite(value.real) ? Json(value.real)
                                                         : Json(fmt::format("{}", value.real)));
  }
  return json;
}

Json graph_json(const GraphData& data) {
  Json json = json_header("graph", kVersion);
  json["name"] = data.name;
  json["convention"] = data.convention;
  json["symbols"] = list_of(data.symbols, [&](const Dim& symbol) {
    return Json{{"name", symbol.name()}, {"usual", data.usual_sizes.at(symbol.name())}};
  });
  json["requirements"] = sizes_json(data.requirements);
  Json algorithms = Json::array();
  std::map<std::string, size_t> places;
  Json steps = list_of(data.steps, [&](const StepOf<Expr>& step) {
    Json entry;
    if (const Algorithm* algorithm = step.algorithm()) {
      Json own = to_json(*algorithm);
      const auto [known, added] = places.emplace(own.dump(), algorithms.size());
      if (added) algorithms.push_back(std::move(own));
      entry["algorithm"] = known->second;
    } else if (const auto* call = std::get_if<OpaqueCall>(&step.work)) {
      entry = {{"call", call->name}, {"arguments", call->arguments}};
    } else if (std::holds_alternative<Bitcast>(step.work)) {
      entry["bitcast"] = true;
    } else {
      const auto& loop = std::get<WhileLoop>(step.work);
      entry = {{"while", graph_json(loop.test.data())}, {"body", graph_json(loop.body.data())}};
    }
    entry["inputs"] = views_json(step.inputs);
    entry["outputs"] = views_json(step.outputs);
    return entry;
  });
  json["algorithms"] = std::move(algorithms);
  json["buffers"] = list_of(data.buffers, buffer_json);
  json["steps"] = std::move(steps);
  json["results"] = views_json(data.results);
  return json;
}

class Reader {
 public:
  explicit Reader(int depth) : depth_(depth) {}

  Graph read(const JsonValue& root) {
    root.allow_keys({"format", "version", "name", "convention", "symbols", "requirements",
                     "algorithms", "buffers", "steps", "results"});
    if (depth_ > kMaxLoopDepth)
      root.refuse(fmt::format("loops are nested deeper than the limit of {}", kMaxLoopDepth));
    data_.name = root.at("name").text();
    if (const auto convention = root.find("convention")) data_.convention = convention->text();
    for (const JsonValue& symbol : root.items_of("symbols")) {
      symbol.allow_keys({"name", "usual"});
      data_.symbols.emplace_back(symbol.at("name").text());
      data_.usual_sizes[symbol.at("name").text()] = symbol.at("usual").integer();
    }
    for (const JsonValue& condition : root.items_of("requirements"))
      data_.requirements.push_back(read_size(condition));
    for (const JsonValue& entry : root.at("algorithms").items())
      algorithms_.push_back(algorithm_from(entry));
    for (const JsonValue& entry : root.at("buffers").items()) read_buffer(entry);
    for (const JsonValue& entry : root.at("steps").items()) read_step(entry);
    data_.results = read_views(root.at("results"));
    try {
      return make_graph(std::move(data_));
    } catch (const Error& error) {
      root.refuse(error.what());
    }
  }

 private:
  static int place_in(const JsonValue& json, size_t count, std::string_view what) {
    if (json.integer() < 0 || std::cmp_greater_equal(json.integer(), count))
      json.refuse(fmt::format("names {} {}, but there are {}", what, json.integer(), count));
    return static_cast<int>(json.integer());
  }

  Expr read_size(const JsonValue& json) const {
    Expr size = expr_from(json, data_.symbols);
    if (!is_size_formula(size)) json.refuse("must be a whole number, or a formula of symbols");
    return size;
  }

  std::vector<Expr> read_sizes(const JsonValue& json) const {
    std::vector<Expr> sizes;
    for (const JsonValue& size : json.items()) sizes.push_back(read_size(size));
    return sizes;
  }

  std::vector<ViewOf<Expr>> read_views(const JsonValue& json) const {
    std::vector<ViewOf<Expr>> views;
    for (const JsonValue& view : json.items()) {
      const std::vector<JsonValue> parts = view.items();
      if (parts.size() != 4) view.refuse("a view is its buffer, offset, shape and strides");
      views.push_back({place_in(parts[0], data_.buffers.size(), "buffer"), read_size(parts[1]),
                       read_sizes(parts[2]), read_sizes(parts[3])});
    }
    return views;
  }

  static Array read_values(const JsonValue& buffer, DType type) {
    Shape shape;
    for (const JsonValue& size : buffer.at("shape").items()) shape.push_back(size.integer());
    const std::vector<JsonValue> items = buffer.at("values").items();
    if (std::ssize(items) != element_count(shape))
      buffer.refuse(fmt::format("has {} values for the shape {}", items.size(), shape_text(shape)));
    Array values = Array::empty(type, shape);
    for (int64_t at = 0; at < std::ssize(items); ++at) {
      const JsonValue& item = items[at];
      Scalar value;
      if (!is_float(type)) {
        value.integer = item.integer();
      } else if (!item.raw().is_string()) {
        value.real = item.number();
      } else if (const std::string text = item.text();
                 std::from_chars(text.data(), text.data() + text.size(), value.real).ec !=
                 std::errc()) {
        item.refuse(R"(must be a number, "inf", "-inf" or "nan")");
      }
      store_element(values.raw_data(), type, at, value);
    }
    return values;
  }

  void read_buffer(const JsonValue& json) {
    json.allow_keys({"name", "origin", "dtype", "shape", "stays", "values"});
    const auto* found = std::ranges::find(kOrigins, lowercase(json.at("origin").text()));
    if (found == kOrigins.end())
      json.at("origin").refuse("must be one of " + join_as(kOrigins, std::identity()));
    const auto origin = static_cast<Origin>(found - kOrigins.begin());
    const std::string dtype = json.at("dtype").text();
    BufferOf<Expr> buffer{json.at("name").text(), origin, DType::F32, read_sizes(json.at("shape"))};
    try {
      buffer.type = parse_dtype(dtype);
    } catch (const ValueError& error) {
      json.at("dtype").refuse(error.what());
    }
    buffer.stays = origin == Origin::Weight || origin == Origin::Constant ||
                   (origin == Origin::Input && json.find("stays") && json.at("stays").boolean());
    if (origin == Origin::Constant) buffer.values = read_values(json, buffer.type);
    data_.buffers.push_back(std::move(buffer));
  }

  decltype(Step::work) read_work(const JsonValue& json) const {
    if (const auto call = json.find("call")) {
      json.allow_keys({"call", "arguments", "inputs", "outputs"});
      return OpaqueCall{call->text(), json.at("arguments").text()};
    }
    if (const auto test = json.find("while")) {
      json.allow_keys({"while", "body", "inputs", "outputs"});
      return WhileLoop{Reader(depth_ + 1).read(*test), Reader(depth_ + 1).read(json.at("body"))};
    }
    if (json.find("bitcast")) {
      json.allow_keys({"bitcast", "inputs", "outputs"});
      return Bitcast{};
    }
    json.allow_keys({"algorithm", "inputs", "outputs"});
    return algorithms_[place_in(json.at("algorithm"), algorithms_.size(), "algorithm")];
  }

  void read_step(const JsonValue& json) {
    data_.steps.push_back(
        {read_work(json), read_views(json.at("inputs")), read_views(json.at("outputs"))});
  }

  int depth_;
  GraphData data_;
  std::vector<Algorithm> algorithms_;
};

}  // namespace
}  // namespace graph

void Graph::save(const std::string& path) const {
  const std::string text = json_text(graph::graph_json(*data_));
  if (text.size() > kMaxFileBytes) {
    fail<ValueError>("{} would take {}, which is past the limit of {} for a file", name(),
                     bytes_text(static_cast<double>(text.size())), bytes_text(kMaxFileBytes));
  }
  write_file(path, text);
}

Graph Graph::load(const std::string& path) {
  return graph::Reader(0).read(JsonValue::open(path, "graph", graph::kVersion));
}

}  // namespace kintile
