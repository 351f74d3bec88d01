#include "kernels/catalog.h"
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
    return arrays.results({without_gil([&] { return op(arguments..., options_); })});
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

template <typename Function, typename... Extra>
void define(py::module_& module, const char* name, const char* doc, Function function,
            const Extra&... extra) {
  module.def(name, function, extra..., py::kw_only(), "machine"_a = py::none(),
             "schedule"_a = py::none(), "out"_a = py::none(), doc);
}

}  // namespace

void bind_ops(py::module_& module) {
  using py::handle;
  const py::none none;
  define(
      module, "matmul", "a @ b, with NumPy's batching and broadcasting.",
      [](handle a, handle b, handle machine, handle schedule, handle out) {
        ReadyCall call(machine, schedule, out);
        return call.run(matmul, call.arrays.input("a", a), call.arrays.input("b", b));
      },
      "a"_a, "b"_a);

  for (const auto& [name, function] :
       {std::pair("softmax", &softmax), {"log_softmax", &log_softmax}}) {
    define(
        module, name, "Along one axis.",
        [op = function](handle x, int axis, handle machine, handle schedule, handle out) {
          ReadyCall call(machine, schedule, out);
          return call.run(op, call.arrays.input("x", x), axis);
        },
        "x"_a, "axis"_a = -1);
  }

  define(
      module, "attention",
      "On [batch, heads, length, dim]. The key heads may be any divisor of the query heads. The "
      "mask broadcasts, and is bool (true "
      "attends) or added. `causal` is True (top left) or \"bottom_right\". `window` counts the "
      "query's own key. `softcap` comes before the mask.",
      [](handle q, handle k, handle v, handle mask, handle causal, handle scale, handle window,
         handle softcap, handle machine, handle schedule, handle out) {
        ReadyCall call(machine, schedule, out);
        const AttentionOptions options{
            to_causal(causal), optional_real("scale", scale),
            window.is_none() ? std::nullopt : std::optional(to_integer("window", window)),
            optional_real("softcap", softcap)};
        return call.run(attention, call.arrays.input("q", q), call.arrays.input("k", k),
                        call.arrays.input("v", v), call.arrays.optional_input("mask", mask),
                        options);
      },
      "q"_a, "k"_a, "v"_a, "mask"_a = none, "causal"_a = false, "scale"_a = none, "window"_a = none,
      "softcap"_a = none);

  define(
      module, "layer_norm", "Over the last axis.",
      [](handle x, handle weight, handle bias, double eps, handle machine, handle schedule,
         handle out) {
        ReadyCall call(machine, schedule, out);
        return call.run(layer_norm, call.arrays.input("x", x),
                        call.arrays.optional_input("weight", weight),
                        call.arrays.optional_input("bias", bias), eps);
      },
      "x"_a, "weight"_a = none, "bias"_a = none, "eps"_a = kLayerNormEps);

  define(
      module, "rms_norm", "Over the last axis.",
      [](handle x, handle weight, std::optional<double> eps, handle machine, handle schedule,
         handle out) {
        ReadyCall call(machine, schedule, out);
        return call.run(rms_norm, call.arrays.input("x", x),
                        call.arrays.optional_input("weight", weight), eps);
      },
      "x"_a, "weight"_a = none, "eps"_a = none);

  define(
      module, "mlp", "gelu(x @ w1) @ w2, with the exact GELU.",
      [](handle x, handle w1, handle w2, handle machine, handle schedule, handle out) {
        ReadyCall call(machine, schedule, out);
        return call.run(mlp, call.arrays.input("x", x), call.arrays.input("w1", w1),
                        call.arrays.input("w2", w2));
      },
      "x"_a, "w1"_a, "w2"_a);

  define(
      module, "cross_entropy", "One loss for each row of the last axis. The label -100 is ignored.",
      [](handle logits, handle labels, handle machine, handle schedule, handle out) {
        ReadyCall call(machine, schedule, out);
        return call.run(cross_entropy, call.arrays.input("logits", logits),
                        call.arrays.input("labels", labels));
      },
      "logits"_a, "labels"_a);

  define(
      module, "conv2d", "On NCHW.",
      [](handle x, handle w, handle stride, handle padding, handle machine, handle schedule,
         handle out) {
        ReadyCall call(machine, schedule, out);
        return call.run(conv2d, call.arrays.input("x", x), call.arrays.input("w", w),
                        Conv2dOptions{to_pair("stride", stride), to_pair("padding", padding)});
      },
      "x"_a, "w"_a, "stride"_a = 1, "padding"_a = 0);
}

}  // namespace kintile::python
