// Graphs: what the front ends build them with, and what runs them.
#include "dsl/rewrite.h"
#include "dsl/signature.h"
#include "graph/runner.h"
#include "python/bindings/arrays.h"
#include "support/limits.h"

namespace kintile::python {
namespace {

using graph::Origin;
using FormulaView = graph::ViewOf<Expr>;

std::vector<Expr> to_formulas(py::handle values) {
  std::vector<Expr> formulas;
  for (const py::handle value : values)
    formulas.push_back(py::isinstance<Expr>(value) ? value.cast<Expr>()
                                                   : Expr(value.cast<int64_t>()));
  return formulas;
}

Algorithm with_params(const Algorithm& algorithm, const Params& params) {
  const std::vector<double> values = param_values(algorithm, params);
  const auto fill = [&](const Expr& expr, const std::vector<Expr>&) {
    const auto* value = expr.node().as<ParamValue>();
    if (!value) return expr;
    const std::vector<Param>& all = algorithm.params();
    return Expr(values[std::ranges::find(all, value->param.name(), &Param::name) - all.begin()]);
  };
  if (values.empty()) return algorithm;
  return with_bodies(algorithm,
                     [&](const Tensor&, const Expr& body) { return rebuilt(body, fill); });
}

/// A view is its buffer, offset, shape and strides. A size is an int or a formula of symbols.
class GraphBuilder {
 public:
  explicit GraphBuilder(std::string name) { data_.name = std::move(name); }

  Expr symbol(const std::string& name, int64_t usual) {
    data_.usual_sizes[name] = usual;
    return data_.symbols.emplace_back(name).size();
  }
  void require(const Expr& condition) { data_.requirements.push_back(condition); }

  int add_buffer(std::string name, Origin origin, py::handle dtype, py::handle shape, bool stays) {
    data_.buffers.push_back({std::move(name), origin, to_dtype(dtype), to_formulas(shape), stays});
    return static_cast<int>(data_.buffers.size()) - 1;
  }
  int add_constant(std::string name, py::handle values) {
    CallArrays arrays;
    const Array given = arrays.input("a constant", values);
    data_.buffers.push_back({std::move(name),
                             Origin::Constant,
                             given.dtype(),
                             {given.shape().begin(), given.shape().end()},
                             true,
                             given.astype(given.dtype())});
    return static_cast<int>(data_.buffers.size()) - 1;
  }

  void add_step(decltype(graph::Step::work) work, py::handle inputs, py::handle outputs) {
    if (data_.steps.size() == kMaxGraphSteps)
      fail<ValueError>("{} has more than the limit of {} steps", data_.name, kMaxGraphSteps);
    data_.steps.push_back({std::move(work), to_views(inputs), to_views(outputs)});
  }

  Graph finish(py::handle results, std::string convention) {
    data_.results = to_views(results);
    data_.convention = std::move(convention);
    return graph::make_graph(std::move(data_));
  }

 private:
  static std::vector<FormulaView> to_views(py::handle views) {
    std::vector<FormulaView> converted;
    for (const py::handle view : views) {
      const auto [buffer, offset, shape, strides] =
          view.cast<std::tuple<int, py::object, py::object, py::object>>();
      converted.push_back({buffer, to_formulas(py::make_tuple(offset))[0], to_formulas(shape),
                           to_formulas(strides)});
    }
    return converted;
  }

  GraphData data_;
};

void bind_builder(py::module_& module) {
  const auto adder = [](Origin origin) {
    return [origin](GraphBuilder& self, std::string name, py::handle dtype, py::handle shape,
                    bool stays) {
      return self.add_buffer(std::move(name), origin, dtype, shape,
                             stays || origin == Origin::Weight);
    };
  };
  py::class_<GraphBuilder> builder(module, "GraphBuilder");
  for (const auto& [name, origin] : {std::pair("input", Origin::Input),
                                     {"weight", Origin::Weight},
                                     {"computed", Origin::Computed}})
    builder.def(name, adder(origin), "name"_a, "dtype"_a, "shape"_a, "stays"_a = false);
  builder.def(py::init<std::string>())
      .def("symbol", &GraphBuilder::symbol)
      .def("require", &GraphBuilder::require)
      .def("constant", &GraphBuilder::add_constant)
      .def("kernel",
           [](GraphBuilder& self, const Algorithm& algorithm, py::handle inputs, py::handle outputs,
              const Params& params) {
             self.add_step(with_params(algorithm, params), inputs, outputs);
           })
      .def("call",
           [](GraphBuilder& self, std::string name, std::string arguments, py::handle inputs,
              py::handle outputs) {
             self.add_step(graph::OpaqueCall{std::move(name), std::move(arguments)}, inputs,
                           outputs);
           })
      .def("loop",
           [](GraphBuilder& self, const Graph& test, const Graph& body, py::handle inputs,
              py::handle outputs) { self.add_step(graph::WhileLoop{test, body}, inputs, outputs); })
      .def("bitcast", [](GraphBuilder& self, py::handle inputs,
                         py::handle outputs) { self.add_step(graph::Bitcast{}, inputs, outputs); })
      .def("finish", &GraphBuilder::finish);
}

/// Returns the results and the report, which is None unless it is wanted. `framework` gets an
/// opaque call's name and arguments, and NumPy views of its inputs and outputs.
py::tuple run_graph(const graph::Runner& runner, const py::list& arguments,
                    const py::object& framework, bool reports) {
  CallArrays arrays;
  graph::Arrays given;
  for (const py::handle argument : arguments)
    given.push_back(arrays.input("an argument", argument));
  const auto call_out = [&](const graph::OpaqueCall& call, const graph::Arrays& inputs,
                            const graph::Arrays& outputs) {
    const py::gil_scoped_acquire acquire;
    const auto views = [](const graph::Arrays& list) {
      py::list converted;
      for (const Array& array : list) converted.append(to_numpy(array));
      return converted;
    };
    framework(call.name, call.arguments, views(inputs), views(outputs));
  };
  GraphReport report;
  graph::Arrays results =
      without_gil([&] { return runner.run(given, call_out, reports ? &report : nullptr); });
  const bool is_one = results.size() == 1;
  const py::object wrapped = arrays.results(std::move(results));
  return py::make_tuple(is_one ? py::object(py::make_tuple(wrapped)) : wrapped,
                        reports ? py::cast(std::move(report)) : py::none());
}

void bind_report(py::module_& module) {
  py::class_<GraphReport, Report>(module, "GraphReport",
                                  "The totals of one run of a graph, and its parts.")
      .def_property_readonly("kernels",
                             [](const GraphReport& self) {
                               std::vector<std::pair<std::string, Report>> calls;
                               calls.reserve(self.kernels.size());
                               for (const GraphReport::Call& call : self.kernels)
                                 calls.emplace_back(call.name, call.report);
                               return calls;
                             })
      .def_property_readonly("homes",
                             [](const GraphReport& self) {
                               py::dict homes;
                               for (const GraphReport::Home& home : self.homes)
                                 homes[py::str(home.name)] = home.place;
                               return homes;
                             })
      .def_readonly("fallbacks", &GraphReport::fallbacks)
      .def_readonly("notes", &GraphReport::notes)
      .def("_repr_html_", [](const GraphReport& self) { return to_html(self); })
      .def("__repr__", [](const GraphReport& self) { return to_string(self); });
}

}  // namespace

void bind_graph(py::module_& module) {
  const auto described = [](const std::vector<Graph::Argument>& arguments) {
    std::vector<std::tuple<std::string, std::string_view, Shape>> list;
    list.reserve(arguments.size());
    for (const auto& [name, dtype, shape] : arguments)
      list.emplace_back(name, to_string(dtype), shape);
    return list;
  };
  py::class_<Graph>(module, "Graph")
      .def_property_readonly("name", &Graph::name)
      .def_property_readonly("inputs", [=](const Graph& self) { return described(self.inputs()); })
      .def_property_readonly("weights",
                             [=](const Graph& self) { return described(self.weights()); })
      .def_property_readonly("convention", [](const Graph& self) { return self.data().convention; })
      .def_property_readonly("result_count",
                             [](const Graph& self) { return self.data().results.size(); })
      .def("save", [](const Graph& self, py::handle path) { self.save(to_path(path)); })
      .def_static("load", [](py::handle path) { return Graph::load(to_path(path)); })
      .def("__repr__", [](const Graph& self) { return to_string(self); });
  bind_builder(module);
  bind_report(module);
  py::class_<graph::Runner>(module, "GraphRunner")
      .def(py::init<Graph, Machine>())
      .def("__call__", run_graph);
  const py::call_guard<py::gil_scoped_release> released;
  module.def("emulate_graph",
             py::overload_cast<const Graph&, const Machine&, const Sizes&>(&emulate), released);
  module.def("lower_graph", py::overload_cast<const Graph&, const Machine&, const Sizes&>(&lower),
             released);
  module.def(
      "tune_graph",
      [](const Graph& graph, const Machine& machine, const Sizes& sizes,
         std::optional<double> budget, uint64_t seed, bool cache) {
        return autotune(graph, machine, sizes,
                        {.budget_seconds = budget, .seed = seed, .cache = cache});
      },
      released);
}

}  // namespace kintile::python
