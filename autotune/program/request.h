// The command line, read into what the tuner takes.
#pragma once

#include <kintile/autotune.h>

namespace kintile {

struct Flags {
  std::string op, mesh, machine = "dojo", dtype, schedule, budget, seed = "0", out, emit;
  std::vector<std::string> sizes, settings, dead;
  bool grad = false, no_cache = false, exhaustive = false, json = false, list = false;
};

/// Empty after it has printed help or the version. Throws ValueError for a wrong call.
std::optional<Flags> parse_flags(int argc, char** argv);

bool is_path(const std::string& text);
/// One for each mesh.
std::vector<Machine> read_machines(const Flags& flags);
Sizes read_sizes(const Flags& flags);
/// All but the schedule.
TuneOptions read_options(const Flags& flags);

struct Request {
  Algorithm algorithm;
  std::vector<Machine> machines;  ///< One for each mesh.
  Sizes sizes{};
  std::optional<DType> dtype{};
  TuneOptions options{};
};

Request make_request(const Flags& flags);

}  // namespace kintile
