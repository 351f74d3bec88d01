#include "dsl/gradient/gradient.h"
#include "dsl/nodes.h"
#include "dsl/rewrite.h"
#include "dsl/serialize.h"
#include "python/bindings/bindings.h"

namespace kintile::python {
namespace {

Expr to_expr(py::handle value) {
  if (py::isinstance<Expr>(value)) return value.cast<Expr>();
  if (py::isinstance<Dim>(value)) return value.cast<Dim>();
  if (py::isinstance<Param>(value)) return value.cast<Param>();
  if (py::isinstance<Tensor>(value))
    fail<TypeError>("'{0}' is a tensor; index it, as in {0}[i, j]", to_name(value));
  if (py::isinstance<py::bool_>(value) || type_name(value).starts_with("bool"))
    return value.cast<bool>();
  if (py::hasattr(value, "__len__") || !PyIndex_Check(value.ptr()))
    return to_real("a value in a formula", value);
  int overflow = 0;
  const int64_t integer = PyLong_AsLongLongAndOverflow(value.ptr(), &overflow);
  if (overflow != 0)
    fail<ValueError>("the integer {} does not fit in 64 bits", std::string(py::str(value)));
  return integer;
}

std::vector<Expr> to_exprs(py::handle values) {
  std::vector<Expr> exprs;
  for (const py::handle value : one_or_many(values)) exprs.push_back(to_expr(value));
  return exprs;
}

template <typename T>
std::vector<T> list_of(std::string_view what, py::handle values) {
  std::vector<T> items;
  for (const py::handle value : one_or_many(values)) {
    if (!py::isinstance<T>(value)) {
      fail<TypeError>("{} takes {}s, not {}", what,
                      std::string(py::str(py::type::of<T>().attr("__name__"))), type_name(value));
    }
    items.push_back(value.cast<T>());
  }
  return items;
}

template <typename T>
void add_operators(py::class_<T>& type) {
  const auto binary = [&](const char* name, Op op, bool swapped) {
    type.def(name, [op, swapped](const T& self, py::handle other) {
      return swapped ? make_elementwise(op, {to_expr(other), self})
                     : make_elementwise(op, {self, to_expr(other)});
    });
  };
  for (const auto& [name, op] : {std::pair("add", Op::Add),
                                 {"sub", Op::Sub},
                                 {"mul", Op::Mul},
                                 {"truediv", Op::Div},
                                 {"floordiv", Op::FloorDiv},
                                 {"mod", Op::Mod},
                                 {"and", Op::And},
                                 {"or", Op::Or},
                                 {"xor", Op::BitXor},
                                 {"lshift", Op::ShiftLeft},
                                 {"rshift", Op::ShiftRight}}) {
    binary(fmt::format("__{}__", name).c_str(), op, false);
    binary(fmt::format("__r{}__", name).c_str(), op, true);
  }
  binary("__lt__", Op::Less, false);
  binary("__gt__", Op::Less, true);
  binary("__le__", Op::LessEqual, false);
  binary("__ge__", Op::LessEqual, true);
  binary("__eq__", Op::Equal, false);
  binary("__ne__", Op::NotEqual, false);
  type.def("__neg__", [](const T& self) { return -Expr(self); })
      .def("__invert__", [](const T& self) { return ~Expr(self); })
      .def("__abs__", [](const T& self) { return abs(Expr(self)); })
      .def("__pow__",
           [](const T& self, py::handle exponent) { return pow(self, to_expr(exponent)); })
      .def("__rpow__", [](const T& self, py::handle base) { return pow(to_expr(base), self); })
      .def("__repr__", [](const T& self) { return to_string(Expr(self)); })
      .def("__bool__", [](const T& self) -> bool {
        fail<TypeError>(
            "{} has no truth value until the kernel runs; use select, & and |, with each "
            "comparison in brackets",
            to_string(Expr(self)));
      });
  // NumPy's scalars then leave the operation to this type.
  type.attr("__array_ufunc__") = py::none();
}

void bind_values(py::module_& module) {
  py::class_<Expr> expr(module, "Expr", "A formula.");
  py::class_<Dim> dim(
      module, "Dim",
      "A named index. Its size comes from the arrays, unless it is given as a formula of sizes.");
  py::class_<Param> param(module, "Param", "A float scalar that is passed by keyword at the call.");
  add_operators(expr);
  add_operators(dim);
  add_operators(param);
  dim.def(py::init([](const std::string& name, py::handle size) {
            return size.is_none() ? Dim(name) : Dim(name, to_expr(size));
          }),
          "name"_a, "size"_a = py::none())
      .def_property_readonly("name", &Dim::name)
      .def_property_readonly("size", &Dim::size)
      .def("__hash__", [](py::handle self) { return std::hash<void*>()(self.ptr()); });
  param.def(py::init<std::string, std::optional<double>>(), "name"_a, "default"_a = py::none())
      .def_property_readonly("name", &Param::name);
}

void bind_functions(py::module_& module) {
  for (const Op op : {Op::Abs, Op::Floor, Op::Round, Op::Exp, Op::Log, Op::Log2, Op::Log10,
                      Op::Sqrt, Op::Rsqrt, Op::Tanh, Op::Erf, Op::Sin, Op::Cos}) {
    module.def(
        std::string(op_name(op)).c_str(),
        [op](py::handle x) { return make_elementwise(op, {to_expr(x)}); }, "x"_a);
  }
  for (const Op op : {Op::Maximum, Op::Minimum}) {
    module.def(
        std::string(op_name(op)).c_str(),
        [op](py::handle a, py::handle b) { return make_elementwise(op, {to_expr(a), to_expr(b)}); },
        "a"_a, "b"_a, "Elementwise; NaN if either is NaN.");
  }
  for (const Op op : {Op::Add, Op::Maximum, Op::Minimum}) {
    const std::string name(reduction_name(op));
    module.def(
        name.c_str(),
        [op, name](py::handle dims, py::handle term) {
          return make_reduction(op, list_of<Dim>("the first argument of " + name, dims),
                                to_expr(term));
        },
        "dims"_a, "term"_a, "Reduces the term over a dim, or a tuple of dims.");
  }
  module.def(
      "random",
      [](py::handle seed, py::handle counter) { return random(to_expr(seed), to_expr(counter)); },
      "seed"_a, "counter"_a, "Uniform in [0, 1), and the same for the same two integers.");
  module.def(
      "scatter_add",
      [](py::handle dims, const Dim& into, py::handle index, py::handle term) {
        return scatter_add(list_of<Dim>("the first argument of scatter_add", dims), into,
                           to_expr(index), to_expr(term));
      },
      "dims"_a, "into"_a, "index"_a, "term"_a,
      "For each place along `into`, the sum over `dims` of the terms whose index is that place.");
  module.def(
      "select",
      [](py::handle condition, py::handle a, py::handle b) {
        return select(to_expr(condition), to_expr(a), to_expr(b));
      },
      "condition"_a, "if_true"_a, "if_false"_a,
      "The branch that is not taken may read out of range.");
  module.def(
      "cast",
      [](py::handle x, py::handle dtype) {
        // C++ names the type first, so that order is taken too.
        if (py::isinstance<Expr>(dtype) || py::isinstance<Dim>(dtype) ||
            py::isinstance<Param>(dtype) || py::isinstance<py::str>(x))
          std::swap(x, dtype);
        return cast(to_dtype(dtype), to_expr(x));
      },
      "x"_a, "dtype"_a, "Rounds to a float type, or truncates and saturates to an integer type.");
}

Dim one_dim(std::string_view function, py::handle dim) {
  if (!py::isinstance<Dim>(dim))
    fail<TypeError>("{} runs along one Dim, not {}", function, type_name(dim));
  return dim.cast<Dim>();
}

void bind_selections(py::module_& module) {
  using enum Selection::Kind;
  for (const Selection::Kind kind : {ArgMax, ArgMin}) {
    module.def(
        std::string(name_of(kind)).c_str(),
        [kind](py::handle dim, py::handle term) {
          return make_selection({kind, one_dim(name_of(kind), dim)}, to_expr(term));
        },
        "dim"_a, "term"_a, "The index of the extreme term: the first of equals, and a NaN wins.");
  }
  for (const Selection::Kind kind : {Top, ArgTop}) {
    module.def(
        std::string(name_of(kind)).c_str(),
        [kind](py::handle dim, py::handle rank, py::handle term) {
          if (!py::isinstance<Dim>(rank))
            fail<TypeError>(
                "the rank of {} is a Dim with a size, such as Dim('r', size=50), not {}",
                name_of(kind), type_name(rank));
          return make_selection({kind, one_dim(name_of(kind), dim), rank.cast<Dim>()},
                                to_expr(term));
        },
        "dim"_a, "rank"_a, "term"_a,
        kind == Top ? "For each `rank`, the term in that place from the greatest."
                    : "For each `rank`, the index of the term in that place from the greatest.");
  }
}

void bind_scans(py::module_& module) {
  for (const auto& [name, scan] :
       {std::pair("cumsum", &cumsum), {"cummax", &cummax}, {"cummin", &cummin}}) {
    module.def(
        name,
        [name, scan](py::handle dim, py::handle term, bool reverse) {
          return scan(one_dim(name, dim), to_expr(term), reverse);
        },
        "dim"_a, "term"_a, "reverse"_a = false,
        "For each index, over the terms up to and including it; with `reverse`, from it on.");
  }
  module.def(
      "recurrence",
      [](py::handle dim, py::handle decay, py::handle term, py::handle initial, bool reverse) {
        return recurrence(one_dim("recurrence", dim), to_expr(decay), to_expr(term),
                          initial.is_none() ? Expr(0) : to_expr(initial), reverse);
      },
      "dim"_a, "decay"_a, "term"_a, "initial"_a = py::none(), "reverse"_a = false,
      "s[t] = decay[t] * s[t - 1] + term[t], from zero or from `initial`.");
}

void bind_tensors(py::module_& module) {
  py::class_<Tensor> tensor(module, "Tensor", "What an Input and a Func have in common.");
  tensor.def_property_readonly("name", &Tensor::name)
      .def_property_readonly("dims",
                             [](const Tensor& self) { return py::tuple(py::cast(self.dims())); })
      .def("__getitem__",
           [](const Tensor& self, py::handle indices) { return self.read(to_exprs(indices)); })
      .def("__repr__", [](const Tensor& self) {
        return fmt::format("{}[{}]", self.name(), join(dim_names(self.dims())));
      });
  tensor.attr("__iter__") = py::none();
  py::class_<Input, Tensor>(
      module, "Input", "An array that the caller passes. Without a dtype it takes any float type.")
      .def(py::init([](const std::string& name, const py::args& dims, py::handle dtype) {
             return Input(name,
                          list_of<Dim>("Input", dims.size() == 1 ? dims[0] : py::object(dims)),
                          dtype.is_none() ? std::nullopt : std::optional(to_dtype(dtype)));
           }),
           "name"_a, "dtype"_a = py::none());
  py::class_<Func, Tensor>(module, "Func",
                           "A pure function of its dims, defined once by assigning to `f[i, j]`.")
      .def(py::init<std::string>(), "name"_a)
      .def("__setitem__", [](const Func& self, py::handle indices, py::handle body) {
        self.define(to_exprs(indices), to_expr(body));
      });
}

void bind_transforms(py::module_& module) {
  module.def(
      "grad",
      [](const Algorithm& algorithm, py::handle wrt) {
        std::vector<std::string> names;
        for (const py::handle input : wrt.is_none() ? std::vector<py::handle>() : one_or_many(wrt))
          names.push_back(to_name(input));
        if (names.empty() && !wrt.is_none()) fail<ValueError>("wrt names no input");
        return grad(algorithm, names);
      },
      "algorithm"_a, "wrt"_a = py::none(),
      "Reverse mode: from the inputs, then a cotangent for each float output, to the gradient of "
      "each input in `wrt`; by default, of each float input.");
  module.def("split_gradient", [](const Algorithm& algorithm, const std::vector<std::string>& wrt) {
    const auto [forward, backward] = split_gradient(algorithm, wrt);
    return std::pair(forward, backward);
  });
  module.def("constant", to_expr);
  module.def("with_input_defined", &with_input_defined);
  module.def("algorithm_json",
             [](const Algorithm& algorithm) { return to_json(algorithm).dump(); });
  module.def("output_types", [](const Algorithm& algorithm) {
    std::vector<std::string_view> types;
    for (const Func& output : algorithm.outputs())
      types.push_back(to_string(stored_type(output, DType::F64)));
    return types;
  });
}

Algorithm make_algorithm(const std::string& name, py::handle inputs, py::handle outputs,
                         py::handle requirements, const std::optional<py::dict>& default_sizes) {
  SizeRules rules{to_exprs(requirements), {}};
  for (const auto& [dim, size] : default_sizes.value_or(py::dict()))
    rules.defaults.insert_or_assign(to_name(dim), to_expr(size));
  return {name, list_of<Input>("inputs", inputs), list_of<Func>("outputs", outputs), rules};
}

}  // namespace

void bind_algorithm(py::module_& module) {
  bind_values(module);
  bind_functions(module);
  bind_selections(module);
  bind_scans(module);
  bind_tensors(module);
  py::class_<Algorithm>(module, "Algorithm",
                        "What to compute, with nothing about where or in which order.")
      .def(py::init(&make_algorithm), "name"_a, "inputs"_a, "outputs"_a, py::kw_only(),
           "requirements"_a = py::tuple(), "default_sizes"_a = py::none())
      .def_property_readonly("name", &Algorithm::name)
      .def_property_readonly("inputs", [](const Algorithm& self) { return self.inputs(); })
      .def_property_readonly("outputs", [](const Algorithm& self) { return self.outputs(); })
      .def_property_readonly("dims",
                             [](const Algorithm& self) { return py::tuple(py::cast(self.dims())); })
      .def(
          "save", [](const Algorithm& self, py::handle path) { self.save(to_path(path)); },
          "path"_a)
      .def_static(
          "load", [](py::handle path) { return Algorithm::load(to_path(path)); }, "path"_a)
      .def("__repr__", [](const Algorithm& self) { return to_string(self); });
  bind_transforms(module);
}

}  // namespace kintile::python
