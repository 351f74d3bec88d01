#include "kernels/catalog.h"
#include "ops/batched.h"
#include "python/bindings/arrays.h"

namespace kintile::python {
namespace {

/// The keywords that every ready call takes.
class ReadyCall {
 public:
  ReadyCall(py::handle machine, py::handle schedule, py::handle out) {
    if (!machine.is_none()) options_.machine = to_machine(machine);
    // An empty schedule suits any algorithm.
    options_.schedule = to_schedule(schedule, kernels::matmul);
    if (!out.is_none()) options_.out = arrays.output(out);
  }

  /// Calls `op(arguments..., options)` without the GIL.
  template <typename Op, typename... Arguments>
  py::object run(Op op, const Arguments&... arguments) {
    return arrays.results(moved_into_list(without_gil([&] { return op(arguments..., options_); })));
  }

  CallArrays arrays;

 private:
  CallOptions options_;
};

std::optional<double> optional_real(std::string_view what, py::handle value) {
  return value.is_none() ? std::nullopt : std::optional(to_real(what, value));
}

Causal to_causal(py::handle value) {
  if (value.is_none() || py::isinstance<py::bool_>(value))
    return value.ptr() == Py_True ? Causal::TopLeft : Causal::No;
  return read_causal(Options("attention", {"causal"}, {{"causal", py::str(value)}}));
}

std::array<int64_t, 2> to_pair(std::string_view what, py::handle value) {
  const std::vector<py::handle> items = one_or_many(value);
  if (items.empty() || items.size() > 2) fail<ValueError>("{} must be a number or a pair", what);
  return {to_integer(what, items.front()), to_integer(what, items.back())};
}

const char* name_of(Leading leading) {
  switch (leading) {
    case Leading::Own: return "own";
    case Leading::None: return "none";
    case Leading::Exact: return "exact";
    case Leading::Stretched: break;
  }
  return "stretched";
}

/// As the tuples that kintile/_shape_rules.py reads.
py::list listed_shape_rules() {
  py::list rules;
  for (const ShapeRule& rule : shape_rules()) {
    py::list arguments;
    for (const ArgumentRule& argument : rule.arguments)
      arguments.append(
          py::make_tuple(argument.dims, name_of(argument.leading), rule.optional_axis(argument)));
    rules.append(py::make_tuple(rule.name, arguments, rule.result, rule.optional, rule.refusal));
  }
  return rules;
}

}  // namespace

// kintile/_ready.py has their signatures and docstrings.
void bind_ops(py::module_& module) {
  using py::handle;
  module.def("shape_rules", listed_shape_rules);
  module.def("matmul", [](handle a, handle b, handle machine, handle schedule, handle out) {
    ReadyCall call(machine, schedule, out);
    return call.run(matmul, call.arrays.input("a", a), call.arrays.input("b", b));
  });

  for (const auto& [name, function] :
       {std::pair("softmax", &softmax), {"log_softmax", &log_softmax}}) {
    module.def(name,
               [op = function](handle x, int axis, handle machine, handle schedule, handle out) {
                 ReadyCall call(machine, schedule, out);
                 return call.run(op, call.arrays.input("x", x), axis);
               });
  }

  module.def("attention", [](handle q, handle k, handle v, handle mask, handle causal, handle scale,
                             handle window, handle softcap, handle machine, handle schedule,
                             handle out) {
    ReadyCall call(machine, schedule, out);
    const AttentionOptions options{
        to_causal(causal), optional_real("scale", scale),
        window.is_none() ? std::nullopt : std::optional(to_integer("window", window)),
        optional_real("softcap", softcap)};
    return call.run(attention, call.arrays.input("q", q), call.arrays.input("k", k),
                    call.arrays.input("v", v), call.arrays.optional_input("mask", mask), options);
  });

  module.def("layer_norm", [](handle x, handle weight, handle bias, double eps, handle machine,
                              handle schedule, handle out) {
    ReadyCall call(machine, schedule, out);
    return call.run(layer_norm, call.arrays.input("x", x),
                    call.arrays.optional_input("weight", weight),
                    call.arrays.optional_input("bias", bias), eps);
  });

  module.def("rms_norm", [](handle x, handle weight, std::optional<double> eps, handle machine,
                            handle schedule, handle out) {
    ReadyCall call(machine, schedule, out);
    return call.run(rms_norm, call.arrays.input("x", x),
                    call.arrays.optional_input("weight", weight), eps);
  });

  module.def("mlp",
             [](handle x, handle w1, handle w2, handle machine, handle schedule, handle out) {
               ReadyCall call(machine, schedule, out);
               return call.run(mlp, call.arrays.input("x", x), call.arrays.input("w1", w1),
                               call.arrays.input("w2", w2));
             });

  module.def("cross_entropy",
             [](handle logits, handle labels, handle machine, handle schedule, handle out) {
               ReadyCall call(machine, schedule, out);
               return call.run(cross_entropy, call.arrays.input("logits", logits),
                               call.arrays.input("labels", labels));
             });

  module.def("conv2d", [](handle x, handle w, handle stride, handle padding, handle machine,
                          handle schedule, handle out) {
    ReadyCall call(machine, schedule, out);
    return call.run(conv2d, call.arrays.input("x", x), call.arrays.input("w", w),
                    Conv2dOptions{to_pair("stride", stride), to_pair("padding", padding)});
  });
}

}  // namespace kintile::python
