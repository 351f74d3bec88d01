#include "kernels/catalog.h"
#include "ops/batched.h"
#include "ops/lengths.h"
#include "python/bindings/arrays.h"

namespace kintile::python {
namespace {

std::vector<Array> listed(Array result) { return moved_into_list(std::move(result)); }

std::vector<Array> listed(const TopK& result) { return {result.values, result.indices}; }

std::vector<Array> listed(const LinearAttention& result) {
  if (!result.final_state) return {result.output};
  return {result.output, *result.final_state};
}

/// The keywords that every ready call takes.
class ReadyCall {
 public:
  ReadyCall(py::handle machine, py::handle schedule, py::handle out) {
    if (!machine.is_none()) options_.machine = to_machine(machine);
    // An empty schedule suits any algorithm.
    options_.schedule = to_schedule(schedule, kernels::matmul);
    if (out.is_none()) return;
    const std::vector<py::handle> targets = one_or_many(out);
    if (targets.empty() || targets.size() > 2)
      fail<TypeError>("out has {} arrays, but must have one for each result", targets.size());
    options_.out = arrays.output(targets[0]);
    if (targets.size() == 2) options_.second_out = arrays.output(targets[1]);
  }

  /// Calls `op(arguments..., options)` without the GIL.
  template <typename Op, typename... Arguments>
  py::object run(Op op, const Arguments&... arguments) {
    return arrays.results(listed(without_gil([&] { return op(arguments..., options_); })));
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

SequenceOptions to_sequence_options(py::handle scale, bool causal, py::handle window,
                                    py::handle softcap) {
  return {optional_real("softmax_scale", scale), causal, to_pair("window_size", window),
          to_real("softcap", softcap)};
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

// kintile/_ready_sequences.py has their signatures and docstrings.
void bind_sequence_ops(py::module_& module) {
  using py::handle;
  module.def("check_cache_seqlens", [](handle lengths, int64_t pages, int64_t slots) {
    check_cache_seqlens(CallArrays().input("cache_seqlens", lengths), pages, slots);
  });
  module.def("check_cu_seqlens", [](const std::string& name, handle ends, int64_t tokens) {
    check_cu_seqlens(name, CallArrays().input(name, ends), tokens);
  });

  module.def("paged_attention", [](handle q, handle k, handle v, handle lengths, handle table,
                                   handle scale, bool causal, handle window, handle softcap,
                                   handle machine, handle schedule, handle out) {
    ReadyCall call(machine, schedule, out);
    const Array queries = call.arrays.input("q", q);
    const bool is_shared = py::isinstance<py::int_>(lengths);
    int64_t shared = is_shared ? to_integer("cache_seqlens", lengths) : 0;
    const int64_t batch = queries.rank() > 0 ? queries.shape()[0] : 0;
    return call.run(paged_attention, queries, call.arrays.input("k_cache", k),
                    call.arrays.input("v_cache", v),
                    is_shared ? Array(&shared, DType::Int64, {batch}, {0})
                              : call.arrays.input("cache_seqlens", lengths),
                    call.arrays.input("block_table", table),
                    to_sequence_options(scale, causal, window, softcap));
  });

  module.def("varlen_attention", [](handle q, handle k, handle v, handle query_ends,
                                    handle key_ends, handle scale, bool causal, handle window,
                                    handle softcap, handle machine, handle schedule, handle out) {
    ReadyCall call(machine, schedule, out);
    return call.run(varlen_attention, call.arrays.input("q", q), call.arrays.input("k", k),
                    call.arrays.input("v", v), call.arrays.input("cu_seqlens_q", query_ends),
                    call.arrays.input("cu_seqlens_k", key_ends),
                    to_sequence_options(scale, causal, window, softcap));
  });

  module.def(
      "linear_attention", [](handle q, handle k, handle v, handle g, handle scale, handle initial,
                             bool gives_state, handle machine, handle schedule, handle out) {
        ReadyCall call(machine, schedule, out);
        return call.run(linear_attention, call.arrays.input("q", q), call.arrays.input("k", k),
                        call.arrays.input("v", v), call.arrays.optional_input("g", g),
                        call.arrays.optional_input("initial_state", initial),
                        LinearAttentionOptions{optional_real("scale", scale), gives_state});
      });

  module.def("rope", [](handle x, handle cos, handle sin, handle positions, bool interleaved,
                        handle machine, handle schedule, handle out) {
    ReadyCall call(machine, schedule, out);
    return call.run(rope, call.arrays.input("x", x), call.arrays.input("cos", cos),
                    call.arrays.input("sin", sin),
                    call.arrays.optional_input("positions", positions), interleaved);
  });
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

  module.def("quantized_matmul", [](handle x, handle w, handle scales, handle zeros, handle machine,
                                    handle schedule, handle out) {
    ReadyCall call(machine, schedule, out);
    return call.run(quantized_matmul, call.arrays.input("x", x), call.arrays.input("w", w),
                    call.arrays.input("scales", scales),
                    call.arrays.optional_input("zeros", zeros));
  });

  module.def("moe", [](handle x, handle w1, handle w2, handle logits, handle top_k,
                       bool renormalize, handle machine, handle schedule, handle out) {
    ReadyCall call(machine, schedule, out);
    return call.run(moe, call.arrays.input("x", x), call.arrays.input("w1", w1),
                    call.arrays.input("w2", w2), call.arrays.input("router_logits", logits),
                    to_integer("top_k", top_k), renormalize);
  });

  module.def("topk", [](handle x, handle k, int dim, bool largest, handle machine, handle schedule,
                        handle out) {
    ReadyCall call(machine, schedule, out);
    return call.run(topk, call.arrays.input("input", x), to_integer("k", k), dim, largest);
  });

  module.def("linear_cross_entropy", [](handle x, handle weight, handle labels, handle ignored,
                                        handle machine, handle schedule, handle out) {
    ReadyCall call(machine, schedule, out);
    return call.run(linear_cross_entropy, call.arrays.input("x", x),
                    call.arrays.input("weight", weight), call.arrays.input("labels", labels),
                    to_integer("ignore_index", ignored));
  });

  bind_sequence_ops(module);
}

}  // namespace kintile::python
