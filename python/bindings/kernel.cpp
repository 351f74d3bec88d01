#include "machine/spec.h"
#include "python/bindings/arrays.h"
#include "runtime/backends.h"

namespace kintile::python {
namespace {

/// The arguments of a call of a kernel, or of a reference.
struct Arguments {
  Arguments(const Algorithm& algorithm, const py::args& positional, const py::kwargs& keywords) {
    for (size_t at = 0; at < positional.size(); ++at) {
      inputs.push_back(arrays.input(
          at < algorithm.inputs().size() ? algorithm.inputs()[at].name() : "an extra input",
          positional[at]));
    }
    for (const auto& [key, value] : keywords) {
      const auto name = key.cast<std::string>();
      if (name != "out") {
        params[name] = to_real(name, value);
      } else if (!value.is_none()) {
        for (const py::handle target : one_or_many(value)) out.push_back(arrays.output(target));
      }
    }
  }

  CallArrays arrays;
  std::vector<Array> inputs;
  Params params;
  std::vector<Array> out;
};

/// Each argument is an array and its whole shape, which is None unless it is a shard. So is each
/// result.
py::list call_on_shards(const Kernel& kernel, const py::list& inputs, const py::list& out,
                        const py::dict& params) {
  CallArrays arrays;
  const auto convert = [&](const py::list& list, bool is_out) {
    std::vector<Shard> shards;
    for (const py::handle item : list) {
      const auto [local, shape] = item.cast<std::pair<py::object, std::optional<Shape>>>();
      shards.emplace_back(is_out ? arrays.output(local) : arrays.input("an input", local))
          .whole_shape = shape;
    }
    return shards;
  };
  Params values;
  for (const auto& [name, value] : params) values[to_name(name)] = to_real(to_name(name), value);
  const std::vector<Shard> results =
      without_gil([&, given = convert(inputs, false), targets = convert(out, true)] {
        return kernel.on_shards(given, values, targets);
      });
  std::vector<Array> locals;
  for (const Shard& result : results) locals.push_back(result.local);
  const py::object wrapped = arrays.results(locals);
  py::list pairs;
  for (size_t at = 0; at < results.size(); ++at)
    pairs.append(py::make_tuple(results.size() == 1 ? wrapped : py::object(py::tuple(wrapped)[at]),
                                results[at].whole_shape));
  return pairs;
}

Sizes to_sizes(const std::optional<py::dict>& given) {
  Sizes sizes;
  for (const auto& [dim, size] : given.value_or(py::dict()))
    sizes[to_name(dim)] = to_integer("the size of " + to_name(dim), size);
  return sizes;
}

std::optional<DType> optional_dtype(py::handle value) {
  return value.is_none() ? std::nullopt : std::optional(to_dtype(value));
}

std::optional<Schedule> schedule_for(const Algorithm& algorithm, py::handle value) {
  return to_schedule(value, [&] { return algorithm; });
}

template <typename Inspect>
void bind_inspection(py::module_& module, const char* name, Inspect inspect, const char* doc) {
  const auto call = [inspect](const Algorithm& algorithm, py::handle machine, py::handle schedule,
                              const std::optional<py::dict>& sizes, py::handle dtype) {
    return without_gil([&, target = to_machine(machine), given = schedule_for(algorithm, schedule),
                        dims = to_sizes(sizes), type = optional_dtype(dtype)] {
      return inspect(algorithm, target, given, dims, type);
    });
  };
  module.def(name, call, "algorithm"_a, "machine"_a = py::none(), "schedule"_a = py::none(),
             "sizes"_a = py::none(), "dtype"_a = py::none(), doc);
}

Tuned tune(const Algorithm& algorithm, py::handle machine, const std::optional<py::dict>& sizes,
           py::handle dtype, py::handle schedule, std::optional<double> budget, py::handle seed,
           bool cache, bool exhaustive, py::handle check_inputs,
           const std::optional<py::dict>& check_params) {
  TuneOptions options{schedule_for(algorithm, schedule), budget,
                      static_cast<uint64_t>(to_integer("seed", seed)), cache, exhaustive};
  CallArrays arrays;
  if (!check_inputs.is_none()) {
    for (const py::handle input : one_or_many(check_inputs))
      options.check_inputs.push_back(arrays.input("check_inputs", input));
  }
  for (const auto& [name, value] : check_params.value_or(py::dict()))
    options.check_params[to_name(name)] = to_real(to_name(name), value);
  return without_gil(
      [&, target = to_machine(machine), dims = to_sizes(sizes), type = optional_dtype(dtype)] {
        return autotune(algorithm, target, dims, type, options);
      });
}

void bind_results(py::module_& module) {
  py::class_<Report>(
      module, "Report",
      "What one run of a kernel takes. `source` says whether it is modelled, emulated or measured.")
      .def_property_readonly("source", [](const Report& self) { return to_string(self.source); })
      .def_readonly("cycles", &Report::cycles)
      .def_readonly("seconds", &Report::seconds)
      .def_readonly("bound_cycles", &Report::bound_cycles)
      .def_readonly("utilization", &Report::utilization)
      .def_readonly("dram_bytes", &Report::dram_bytes)
      .def_readonly("noc_bytes", &Report::noc_bytes)
      .def_readonly("sram_peak_bytes", &Report::sram_peak_bytes)
      .def_readonly("bottleneck", &Report::bottleneck)
      .def_readonly(
          "extrapolated", &Report::extrapolated,
          "True if the emulator ran only the first blocks of a long loop, and extended their time.")
      .def("_repr_html_",
           [](const Report& self) { return without_gil([&] { return to_html(self); }); })
      .def(
          "trace", [](const Report& self) { return without_gil([&] { return to_trace(self); }); },
          "The run as JSON that Perfetto opens.")
      .def("__repr__", [](const Report& self) { return to_string(self); });
  py::class_<Tuned>(module, "Tuned", "The tuner's winner, and how it was found.")
      .def_readonly("schedule", &Tuned::schedule)
      .def_readonly("report", &Tuned::report)
      .def_readonly("sizes", &Tuned::sizes)
      .def_property_readonly("dtype", [](const Tuned& self) { return to_string(self.dtype); })
      .def_readonly("model_cycles", &Tuned::model_cycles)
      .def_readonly("candidates_modelled", &Tuned::candidates_modelled)
      .def_readonly("candidates_emulated", &Tuned::candidates_emulated)
      .def_readonly("max_error", &Tuned::max_error)
      .def_readonly("tuning_seconds", &Tuned::tuning_seconds)
      .def_readonly("cached", &Tuned::cached)
      .def_readonly("budget_exhausted", &Tuned::budget_exhausted)
      .def_readonly("notes", &Tuned::notes)
      .def_property_readonly("runners_up",
                             [](const Tuned& self) {
                               std::vector<std::pair<Schedule, int64_t>> others;
                               for (const RunnerUp& other : self.runners_up)
                                 others.emplace_back(other.schedule, other.cycles);
                               return others;
                             })
      .def("_repr_html_",
           [](const Tuned& self) { return without_gil([&] { return to_html(self); }); })
      .def("__repr__", [](const Tuned& self) {
        return to_string(self.schedule) + "\n" + to_string(self.report);
      });
}

}  // namespace

void bind_kernel(py::module_& module) {
  bind_results(module);
  py::class_<Kernel>(module, "Kernel",
                     "An algorithm, ready to run at any shape. Pass the inputs in order, and "
                     "params and `out` by keyword.")
      .def("__call__",
           [](const Kernel& self, const py::args& positional, const py::kwargs& keywords) {
             Arguments call(self.algorithm(), positional, keywords);
             return call.arrays.results(
                 without_gil([&] { return self(call.inputs, call.params, call.out); }));
           })
      .def(
          "profile",
          [](const Kernel& self, const py::args& positional, const py::kwargs& keywords) {
            Arguments call(self.algorithm(), positional, keywords);
            const Kernel::Profile profile =
                without_gil([&] { return self.profile(call.inputs, call.params, call.out); });
            return py::make_tuple(call.arrays.results(profile.outputs), profile.report);
          },
          "Calls the kernel, and returns its result and a Report.")
      .def("on_shards", call_on_shards)
      .def_property_readonly("algorithm", [](const Kernel& self) { return self.algorithm(); })
      .def_property_readonly("machine", [](const Kernel& self) { return self.machine(); })
      .def_property_readonly(
          "schedule",
          [](const Kernel& self) { return without_gil([&] { return self.schedule(); }); },
          "That of the latest call.");
  py::class_<Reference>(module, "Reference", "Evaluates the formulas as written, in float64.")
      .def("__call__", [](const Reference& self, const py::args& positional,
                          const py::kwargs& keywords) {
        Arguments call(self.algorithm(), positional, keywords);
        if (!call.out.empty()) fail<TypeError>("the reference takes no out");
        if (call.arrays.uses_torch()) refuse_if_transformed("the reference");
        return call.arrays.results(without_gil([&] { return self(call.inputs, call.params); }));
      });

  const py::none none;
  module.def(
      "compile",
      [](const Algorithm& algorithm, py::handle machine, py::handle schedule) {
        return compile(algorithm, to_machine(machine), schedule_for(algorithm, schedule));
      },
      "algorithm"_a, "machine"_a = none, "schedule"_a = none,
      "Without a schedule it takes a stored tuning result, or else the default schedule. It never "
      "tunes.");
  module.def("machine_key", [](const Machine& machine) {
    return machine.name() + machine_fingerprint(machine.spec());
  });
  module.def("is_emulated", [](const Machine& machine) {
    return backend_for(machine)->timing() == Report::Source::Emulated;
  });
  module.def("reference", &reference, "algorithm"_a,
             "The algorithm as a float64 function, with no schedule.");
  module.def("autotune", &tune, "algorithm"_a, "machine"_a = none, "sizes"_a = none,
             "dtype"_a = none, py::kw_only(), "schedule"_a = none, "budget"_a = none, "seed"_a = 0,
             "cache"_a = true, "exhaustive"_a = false, "check_inputs"_a = none,
             "check_params"_a = none,
             "Finds the fastest schedule, checks it on data, and stores it for `compile`.");
  module.def("mpi_rank", mpi_rank,
             "This process's place in its MPI job. It waits for no other rank.");
  module.def("mpi_size", mpi_size,
             "The number of ranks in the MPI job. It waits for no other rank.");
  module.def(
      "emit",
      [](const Algorithm& algorithm, py::handle machine, py::handle schedule,
         const std::optional<py::dict>& sizes, py::handle dtype, py::handle folder,
         const std::string& target) {
        without_gil([&, path = to_path(folder), chip = to_machine(machine),
                     given = schedule_for(algorithm, schedule), dims = to_sizes(sizes),
                     type = optional_dtype(dtype)] {
          emit(path, target, algorithm, chip, given, dims, type);
        });
      },
      "algorithm"_a, "machine"_a = none, "schedule"_a = none, "sizes"_a = none, "dtype"_a = none,
      py::kw_only(), "folder"_a, "target"_a = "x86-64",
      "Writes program.json, and each block kernel's LLVM IR and assembly, for a processor such as "
      "x86-64, amx or aarch64. For the host it also writes the whole kernel, as NAME.h and "
      "NAME.c.");
  bind_inspection(module, "estimate", estimate, "The cost model's Report.");
  bind_inspection(module, "emulate", emulate, "The emulator's Report, without data.");
  bind_inspection(module, "lower", lower,
                  "The Program as pseudo-code, with notes on what fused and why the rest did not.");
}

}  // namespace kintile::python
