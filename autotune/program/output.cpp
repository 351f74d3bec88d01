#include "autotune/program/output.h"

#include <filesystem>

#include "autotune/page/page.h"
#include "dsl/directives.h"
#include "dsl/signature.h"
#include "kernels/catalog.h"
#include "schedules/catalog.h"
#include "support/files.h"

namespace kintile {
namespace {

std::string statement(const Schedule& schedule) {
  return fmt::format("auto schedule = {};\n", to_string(schedule));
}

}  // namespace

std::string summary(const Tuned& tuned) {
  std::string text = fmt::format("{}\n\n{}\n{}", page::problem_text(*tuned.report.plan),
                                 statement(tuned.schedule), to_string(tuned.report));
  const Report::Source source = tuned.report.source;
  if (source != Report::Source::Modelled)
    text += fmt::format("error        {:.1e} of the largest value\n", tuned.max_error);
  text += fmt::format("search       {} schedules modelled and {} {}, {}\n",
                      tuned.candidates_modelled, tuned.candidates_emulated,
                      source == Report::Source::Emulated ? "emulated" : "timed",
                      tuned.cached ? "in an earlier run (--no-cache searches again)"
                                   : "in " + seconds_text(tuned.tuning_seconds));
  for (const std::string& note : tuned.notes) text += fmt::format("note         {}\n", note);
  if (!tuned.runners_up.empty())
    text += fmt::format("\nrunners-up ({})\n", to_string(tuned.report.source));
  for (const RunnerUp& other : tuned.runners_up) {
    const double behind = static_cast<double>(other.cycles) /
                              static_cast<double>(std::max<int64_t>(tuned.report.cycles, 1)) -
                          1;
    text += fmt::format(
        "  {:+.2f}%{}  {}\n", 100 * behind, other.extrapolated ? " (extrapolated)" : "",
        join_as(
            other.schedule.data().directives,
            [](const Directive& directive) { return describe({directive.call}); }, " "));
  }
  return text;
}

std::string catalog_text() {
  std::string text = "kernels (--op), with their default sizes (--size) and options (--set)\n";
  for (const KernelEntry& entry : kernel_catalog()) {
    const Algorithm algorithm = make_kernel(entry.name, {});
    text += fmt::format("  {:<22}{}{}\n", entry.name,
                        sizes_text(algorithm, sizes_with_defaults(algorithm, {})),
                        entry.options.empty() ? "" : "; options: " + join(entry.options));
  }
  return text + fmt::format("dataflows (--schedule)\n  {}\nmachines (--machine)\n  {}\n",
                            join_as(dataflow_catalog(),
                                    [](const DataflowEntry& entry) { return entry.name; }),
                            join(Machine::presets()) + ", gpu");
}

void write_files(const Tuned& tuned, const std::string& folder) {
  const page::Drawing drawing(tuned.report);
  const std::string title = page::problem_text(*tuned.report.plan);
  const std::filesystem::path path(folder);
  tuned.schedule.save(path / "schedule.json");
  write_file(path / "schedule.cpp",
             fmt::format("// Tuned for {}.\n{}", title, statement(tuned.schedule)));
  write_file(path / "report.html", page::document(title, drawing.html(&tuned)));
  write_file(path / "trace.json", drawing.trace());
}

}  // namespace kintile
