#include <kintile/errors.h>

#include <cmath>

#include "dsl/nodes.h"
#include "dsl/serialize.h"
#include "support/files.h"
#include "support/text.h"

namespace kintile {
namespace {

constexpr int kVersion = 1;

/// JSON has no infinity or NaN, and editors turn 2.0 into 2, so a float is tagged.
Json float_to_json(double value) {
  return Json::array(
      {"float", std::isfinite(value) ? Json(value) : Json(fmt::format("{}", value))});
}

Json expr_to_json(const Expr& expr) {
  const ExprNode& node = expr.node();
  Json json = std::visit(
      Overloaded{[&](const Constant& constant) {
                   if (is_float(node.type)) return float_to_json(constant.value.real);
                   const int64_t value = constant.value.integer;
                   return node.type == DType::Bool ? Json(value != 0) : Json(value);
                 },
                 [](const DimIndex& index) { return Json(index.dim.name()); },
                 [](const DimSize& size) { return Json::array({"size", size.dim.name()}); },
                 [](const ParamValue& value) { return Json::array({"param", value.param.name()}); },
                 [](const TensorRead& read) { return Json::array({"read", read.tensor.name()}); },
                 [&](const Elementwise& map) {
                   return map.op == Op::Cast ? Json::array({"cast", to_string(node.type)})
                                             : Json::array({op_name(map.op)});
                 },
                 [](const Reduction& reduction) {
                   return Json::array({reduction_name(reduction.op), dim_names(reduction.dims)});
                 },
                 [](const Selection& selection) {
                   Json head = Json::array({name_of(selection.kind), selection.dim.name()});
                   if (selection.rank) head.push_back(selection.rank->name());
                   return head;
                 },
                 [](const Scan& scan) {
                   return Json::array({"scan", Json{{"by", reduction_name(scan.op)},
                                                    {"dim", scan.dim.name()},
                                                    {"reverse", scan.reverse},
                                                    {"exclusive", scan.exclusive}}});
                 }},
      node.kind);
  for (const Expr& operand : node.operands) json.push_back(expr_to_json(operand));
  return json;
}

/// Runs `build`, and gives what the DSL refuses the place of `source`.
template <typename Build>
auto located(const JsonValue& source, Build build) {
  try {
    return build();
  } catch (const Error& error) {
    source.refuse(error.what());
  }
}

class Reader {
 public:
  Algorithm read(const JsonValue& root) {
    root.allow_keys({"format", "version", "name", "dims", "params", "inputs", "funcs", "outputs",
                     "requirements", "default_sizes"});
    for (const JsonValue& dim : root.at("dims").items()) read_dim(dim);
    for (const JsonValue& param : root.items_of("params")) read_param(param);
    std::vector<Input> inputs;
    for (const JsonValue& input : root.at("inputs").items()) inputs.push_back(read_input(input));
    for (const JsonValue& func : root.at("funcs").items()) read_func(func);
    std::vector<Func> outputs;
    for (const JsonValue& name : root.at("outputs").items()) {
      outputs.push_back(look_up(funcs_, name, "Func"));
    }
    SizeRules rules;
    for (const JsonValue& condition : root.items_of("requirements"))
      rules.requirements.push_back(read_expr(condition));
    for (const JsonValue& entry : root.items_of("default_sizes")) {
      entry.allow_keys({"dim", "size"});
      rules.defaults.insert_or_assign(entry.at("dim").text(), read_expr(entry.at("size")));
    }
    const std::string name = root.at("name").text();
    return located(root, [&] { return Algorithm(name, inputs, outputs, rules); });
  }

  Expr read_over(const JsonValue& json, const std::vector<Dim>& dims) {
    for (const Dim& dim : dims) declare(dims_, json, dim);
    return read_expr(json);
  }

 private:
  template <typename T>
  static const T& look_up(const std::map<std::string, T>& known, const JsonValue& name,
                          std::string_view what) {
    const auto found = known.find(name.text());
    if (found != known.end()) return found->second;
    name.refuse(fmt::format("unknown {} '{}'; those defined before it are: {}", what, name.text(),
                            join_as(known, [](const auto& entry) { return entry.first; })));
  }

  template <typename T, typename Value>
  static void declare(std::map<std::string, T>& known, const JsonValue& source,
                      const Value& value) {
    if (known.emplace(value.name(), value).second) return;
    source.refuse(fmt::format("'{}' is defined twice", value.name()));
  }

  std::vector<Dim> read_dims(const JsonValue& names) const {
    std::vector<Dim> dims;
    for (const JsonValue& name : names.items()) dims.push_back(look_up(dims_, name, "dim"));
    return dims;
  }

  static DType read_dtype(const JsonValue& json) {
    const std::string name = json.text();
    return located(json, [&] { return parse_dtype(name); });
  }

  static double read_float(const JsonValue& json) {
    if (!json.raw().is_string()) return json.number();
    const std::string text = json.text();
    if (text == "inf" || text == "-inf") return text == "inf" ? inf : -inf;
    if (text != "nan" && text != "-nan") json.refuse(R"(must be a number, "inf", "-inf" or "nan")");
    return std::nan("");
  }

  void read_dim(const JsonValue& json) {
    json.allow_keys({"name", "size"});
    const std::string name = json.at("name").text();
    const auto size = json.find("size") ? std::optional(read_expr(json.at("size"))) : std::nullopt;
    declare(dims_, json, located(json, [&] { return size ? Dim(name, *size) : Dim(name); }));
  }

  void read_param(const JsonValue& json) {
    json.allow_keys({"name", "default"});
    const std::string name = json.at("name").text();
    std::optional<double> value;
    if (const auto given = json.find("default")) value = read_float(*given);
    declare(params_, json, located(json, [&] { return Param(name, value); }));
  }

  Input read_input(const JsonValue& json) {
    json.allow_keys({"name", "dims", "dtype"});
    const std::string name = json.at("name").text();
    const std::vector<Dim> dims = read_dims(json.at("dims"));
    std::optional<DType> dtype;
    if (const auto given = json.find("dtype")) dtype = read_dtype(*given);
    Input input = located(json, [&] { return Input(name, dims, dtype); });
    declare(tensors_, json, input);
    return input;
  }

  void read_func(const JsonValue& json) {
    json.allow_keys({"name", "dims", "body"});
    const std::string name = json.at("name").text();
    const std::vector<Dim> dims = read_dims(json.at("dims"));
    const Expr body = read_expr(json.at("body"));
    const Func func = located(json, [&] { return Func(name); });
    located(json, [&] { func.define({dims.begin(), dims.end()}, body); });
    declare(tensors_, json, func);
    funcs_.emplace(name, func);
  }

  Scan read_scan(const JsonValue& json) const {
    json.allow_keys({"by", "dim", "reverse", "exclusive"});
    for (const Op op : {Op::Add, Op::Maximum, Op::Minimum}) {
      if (json.at("by").text() != reduction_name(op)) continue;
      return {op, look_up(dims_, json.at("dim"), "dim"), json.at("reverse").boolean(),
              json.at("exclusive").boolean()};
    }
    json.at("by").refuse(R"(must be "sum", "max" or "min")");
  }

  Expr read_expr(const JsonValue& json) const {
    if (json.raw().is_boolean()) return json.boolean();
    if (json.raw().is_string()) return look_up(dims_, json, "dim");
    if (json.raw().is_number()) {
      return json.number() == std::floor(json.number()) ? Expr(json.integer())
                                                        : Expr(json.number());
    }
    const std::vector<JsonValue> items = json.items();
    if (items.size() < 2) json.refuse("an expression is an operation and its operands");
    const std::string head = items[0].text();
    const auto operands = [&](size_t first, std::optional<size_t> count) {
      if (count && items.size() != first + *count) {
        json.refuse(fmt::format("'{}' takes {} arguments", head, first + *count - 1));
      }
      std::vector<Expr> values;
      for (size_t at = first; at < items.size(); ++at) values.push_back(read_expr(items[at]));
      return values;
    };
    if (head == "float" || head == "size" || head == "param") operands(2, 0);
    if (head == "float") return read_float(items[1]);
    if (head == "size") return look_up(dims_, items[1], "dim").size();
    if (head == "param") return look_up(params_, items[1], "param");
    if (head == "read") {
      const Tensor& tensor = look_up(tensors_, items[1], "tensor");
      return located(json, [&, indices = operands(2, {})] { return tensor.read(indices); });
    }
    if (head == "cast") {
      return located(json, [type = read_dtype(items[1]), value = operands(2, 1)[0]] {
        return cast(type, value);
      });
    }
    for (const Op op : {Op::Add, Op::Maximum, Op::Minimum}) {
      if (head != reduction_name(op)) continue;
      return located(json, [op, dims = read_dims(items[1]), term = operands(2, 1)[0]] {
        return make_reduction(op, dims, term);
      });
    }
    using enum Selection::Kind;
    for (const Selection::Kind kind : {ArgMax, ArgMin, Top, ArgTop}) {
      if (head != name_of(kind)) continue;
      const Expr term = operands(kind < Top ? 2 : 3, 1)[0];
      Selection selection{kind, look_up(dims_, items[1], "dim")};
      if (kind >= Top) selection.rank = look_up(dims_, items[2], "dim");
      return located(json, [&] { return make_selection(selection, term); });
    }
    if (head == "scan") {
      const Scan scan = read_scan(items[1]);
      const size_t count = scan.op == Op::Add && items.size() > 4 ? 3 : 2;
      return located(json, [&, values = operands(2, count)] { return make_scan(scan, values); });
    }
    const std::optional<Op> op = find_op(head);
    if (!op)
      json.refuse(fmt::format("unknown operation '{}'; the operations are {}", head, operations()));
    return located(json,
                   [&, values = operands(1, arity(*op))] { return make_elementwise(*op, values); });
  }

  static std::string operations() {
    std::string names = "float size param read sum max min argmax argmin top argtop scan";
    for (int op = 0; op <= static_cast<int>(Op::Select); ++op) {
      const std::string_view name = op_name(static_cast<Op>(op));
      if (find_op(name) == static_cast<Op>(op)) names += fmt::format(" {}", name);
    }
    return names;
  }

  std::map<std::string, Dim> dims_;
  std::map<std::string, Param> params_;
  std::map<std::string, Tensor> tensors_;
  std::map<std::string, Func> funcs_;
};

}  // namespace

Json to_json(const Expr& expr) { return expr_to_json(expr); }

Json to_json(const Algorithm& algorithm) {
  Json json = json_header("algorithm", kVersion);
  json["name"] = algorithm.name();
  for (const char* key : {"dims", "params", "inputs", "funcs", "outputs"})
    json[key] = Json::array();
  for (const Dim& dim : algorithm.dims()) {
    Json& entry = json["dims"].emplace_back(Json{{"name", dim.name()}});
    if (dim.derived_size()) entry["size"] = expr_to_json(*dim.derived_size());
  }
  for (const Param& param : algorithm.params()) {
    Json& entry = json["params"].emplace_back(Json{{"name", param.name()}});
    if (const auto value = param.default_value()) entry["default"] = float_to_json(*value)[1];
  }
  for (const Input& input : algorithm.inputs()) {
    Json& entry = json["inputs"].emplace_back(
        Json{{"name", input.name()}, {"dims", dim_names(input.dims())}});
    if (const auto dtype = input.dtype()) entry["dtype"] = to_string(*dtype);
  }
  for (const Tensor& func : algorithm.data().funcs) {
    json["funcs"].push_back({{"name", func.name()},
                             {"dims", dim_names(func.dims())},
                             {"body", expr_to_json(*func.node().body)}});
  }
  for (const Func& output : algorithm.outputs()) json["outputs"].push_back(output.name());
  const SizeRules& rules = algorithm.data().size_rules;
  for (const Expr& condition : rules.requirements)
    json["requirements"].push_back(expr_to_json(condition));
  for (const auto& [dim, size] : rules.defaults)
    json["default_sizes"].push_back({{"dim", dim}, {"size", expr_to_json(size)}});
  return json;
}

Algorithm algorithm_from(const JsonValue& json) { return Reader().read(json); }

Expr expr_from(const JsonValue& json, const std::vector<Dim>& dims) {
  return Reader().read_over(json, dims);
}

void Algorithm::save(const std::string& path) const { write_file(path, json_text(to_json(*this))); }

Algorithm Algorithm::load(const std::string& path) {
  return algorithm_from(JsonValue::open(path, "algorithm", kVersion));
}

}  // namespace kintile
