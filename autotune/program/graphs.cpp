#include "autotune/program/graphs.h"

#include <kintile/graph.h>

#include "autotune/page/page.h"
#include "graph/report.h"
#include "runtime/store.h"
#include "support/files.h"

namespace kintile {
namespace {

Json to_json(const Graph& graph, const Machine& machine, const GraphReport& report) {
  Json json{{"op", graph.name()},
            {"machine", machine.name()},
            {"mesh", {machine.mesh().rows, machine.mesh().cols}}};
  json.update(figures_of(report));
  json["kernels"] = Json::array();
  for (const auto& [first, calls, seconds] : graph::totals_by_kernel(report))
    json["kernels"]
        .emplace_back(Json{{"name", first->name}, {"calls", calls}})
        .update(figures_of(first->report));
  json["fallbacks"] = report.fallbacks;
  json["notes"] = report.notes;
  return json;
}

}  // namespace

bool names_graph(const Flags& flags) {
  return is_path(flags.op) && JsonValue::format_of(flags.op) == "kintile-graph";
}

std::string tune_graph(const Flags& flags,
                       const std::function<void(const std::string&)>& progress) {
  for (const auto& [flag, is_given] : {std::pair("--grad", flags.grad),
                                       {"--dtype", !flags.dtype.empty()},
                                       {"--set", !flags.settings.empty()},
                                       {"--schedule", !flags.schedule.empty()},
                                       {"--emit", !flags.emit.empty()},
                                       {"--exhaustive", flags.exhaustive}}) {
    if (is_given) fail<ValueError>("{} is for a kernel, and {} is a graph", flag, flags.op);
  }
  const Graph graph = Graph::load(flags.op);
  const std::vector<Machine> machines = read_machines(flags);
  const Sizes sizes = read_sizes(flags);
  TuneOptions options = read_options(flags);
  options.progress = progress;
  std::string text;
  for (const Machine& machine : machines) {
    const std::string folder =
        machines.size() == 1 ? flags.out : flags.out + "/" + mesh_text(machine.spec());
    if (!flags.out.empty()) prepare_folder(folder);
    const GraphReport report = autotune(graph, machine, sizes, options);
    if (!flags.out.empty())
      write_file(folder + "/report.html", page::document(report.title, to_html(report)));
    text += flags.json ? to_json(graph, machine, report).dump() + "\n"
                       : (text.empty() ? "" : "\n") + to_string(report);
  }
  return text;
}

}  // namespace kintile
