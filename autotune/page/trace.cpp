#include <cmath>
#include "autotune/page/figures.h"
#include "autotune/page/page.h"
#include "cost/report.h"
#include "support/json.h"

namespace kintile::page {

std::string Drawing::trace() const {
  const MachineSpec& machine = plan_.machine.spec();
  Json events = Json::array();
  const auto name = [&](const char* what, int process, int thread, const std::string& text) {
    events.push_back({{"ph", "M"},
                      {"name", what},
                      {"pid", process},
                      {"tid", thread},
                      {"args", {{"name", text}}}});
  };
  const auto add = [&](int process, int thread, const std::string& text, double begin,
                       double end) -> Json& {
    // Viewers count whole nanoseconds, and drop spans that rounding makes overlap.
    const double first = std::round(begin * 1e9);
    return events.emplace_back(Json{{"ph", "X"},
                                    {"name", text},
                                    {"pid", process},
                                    {"tid", thread},
                                    {"ts", first / 1e3},
                                    {"dur", (std::round(end * 1e9) - first) / 1e3}});
  };

  int thread = 1;
  name("process_name", 1, thread,
       fmt::format("{} ({})", problem_text(plan_), source_text(report_)));
  add(1, thread, plan_.problem.algorithm.name(), 0,
      usage_ ? recording_.cycles / machine.clock_hz : report_.seconds);
  for (const auto& [tile, spans] : recording_.spans) {
    const int process = ++thread;
    name("process_name", process, process, "tile " + to_string(machine.coord_of(tile)));
    for (const Track& track : tracks_of(spans)) {
      name("thread_name", process, ++thread, track.name);
      for (const mesh::Span& span : track.spans) {
        Json& event = add(process, thread, name_of(recording_, span), span.begin / machine.clock_hz,
                          span.end / machine.clock_hz);
        if (span.engine != Engine::Dma) continue;
        const mesh::Traffic& traffic = recording_.traffic[span.label];
        event["args"] = {{"tensor", traffic.tensor},
                         {"bytes", span.bytes},
                         {"schedule", cause_text(plan_, traffic)}};
      }
    }
  }
  return Json{{"displayTimeUnit", "ns"},
              {"otherData",
               {{"source", to_string(report_.source)},
                {"extrapolated", report_.extrapolated},
                {"blocks_left_out", recording_.blocks_left_out}}},
              {"traceEvents", std::move(events)}}
             .dump() +
         "\n";
}

}  // namespace kintile::page
