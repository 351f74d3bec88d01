#include <kintile/errors.h>

#include <CLI/CLI.hpp>

#include "autotune/program/request.h"
#include "support/text.h"
#include "support/version.h"

namespace kintile {

std::optional<Flags> parse_flags(int argc, char** argv) {
  Flags flags;
  CLI::App app("Finds the fastest schedule of a kernel on a tiled machine.", "autotune");
  const auto option = [&](const char* name, auto& value, const char* kind, const char* help) {
    return app.add_option(name, value, help)->type_name(kind);
  };
  app.set_version_flag("--version", fmt::format("kintile {}", release_version()));
  option("--op", flags.op, "NAME|FILE.json", "A ready kernel, or a saved algorithm or graph");
  option("--mesh", flags.mesh, "RxC,...",
         "Rows by columns, and for a 3-D torus by depth (default: the machine's own); several give "
         "a scaling table");
  option("--machine", flags.machine, "NAME|FILE.toml",
         "Default: dojo; host times real cores, and gpu the card");
  option("--size", flags.sizes, "DIM=N,...", "Sizes of dims; each has a default");
  option("--dtype", flags.dtype, "f32|bf16|f16", "Default: the matrix engine's type");
  option("--set", flags.settings, "KEY=VALUE,...", "A ready kernel's options");
  option("--schedule", flags.schedule, "NAME|FILE.json",
         "Keep this schedule, and tune its open sizes");
  option("--dead", flags.dead, "R,C", "A faulty tile; may repeat");
  option("--budget", flags.budget, "SECONDS", "Then take the best so far");
  option("--seed", flags.seed, "N", "For the data of the check");
  option("--out", flags.out, "DIR", "Write the schedule, report.html and trace.json there");
  option("--emit", flags.emit, "TARGET",
         "Write the Program and its kernels there too, and for the host the whole kernel as C: "
         "x86-64, avx512, icelake, zen4, amx, aarch64, aarch64-dot, aarch64-bf16 or riscv64. For a "
         "GPU, triton writes a Python module, as tt-lang does for wormhole")
      ->needs("--out");
  app.add_flag("--grad", flags.grad, "Tune the kernel's gradient instead");
  app.add_flag("--no-cache", flags.no_cache, "Read and store no tuning result");
  app.add_flag("--exhaustive", flags.exhaustive, "Emulate the whole space");
  app.add_flag("--json", flags.json, "Print one JSON object for each mesh");
  app.add_flag("--list", flags.list, "List kernels, dataflows and machines");
  app.footer("Example: autotune --op attention --mesh 5x5");
  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& done) {
    app.exit(done);
    return {};
  } catch (const CLI::ParseError& error) {
    fail<ValueError>("{}; see autotune --help", error.what());
  }
  return flags;
}

}  // namespace kintile
