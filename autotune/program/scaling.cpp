#include "autotune/program/scaling.h"

#include <cmath>
#include "autotune/page/figures.h"
#include "autotune/page/page.h"
#include "dsl/signature.h"

namespace kintile {
namespace {

using Row = std::vector<std::string>;

const Machine& machine_of(const Tuned& tuned) { return tuned.report.plan->machine; }

double ratio(int64_t a, int64_t b) {
  return static_cast<double>(a) / static_cast<double>(std::max<int64_t>(b, 1));
}

std::string title_of(const Tuned& first) {
  const Algorithm& algorithm = first.schedule.algorithm();
  return fmt::format("{} on {}: {}, {} ({})", algorithm.name(), machine_of(first).name(),
                     sizes_text(algorithm, first.sizes), to_string(first.dtype),
                     to_string(first.report.source));
}

/// The first row is the heading.
std::vector<Row> table_of(const std::vector<Tuned>& results) {
  std::vector<Row> rows{{"mesh", "tiles", "cycles", "speed-up", "efficiency", "utilisation",
                         "over the bound", "time"}};
  for (const Tuned& tuned : results) {
    const int tiles = machine_of(tuned).spec().live_count();
    const double speedup = ratio(results[0].report.cycles, tuned.report.cycles);
    rows.push_back(
        {mesh_name(machine_of(tuned)), std::to_string(tiles), std::to_string(tuned.report.cycles),
         fmt::format("{:.2f}x", speedup),
         fmt::format("{:.1f}%",
                     100 * speedup * ratio(machine_of(results[0]).spec().live_count(), tiles)),
         fmt::format("{:.1f}%", 100 * tuned.report.utilization),
         tuned.report.bound_cycles == 0
             ? "-"
             : fmt::format("{:.2f}x", ratio(tuned.report.cycles, tuned.report.bound_cycles)),
         std::string(tuned.report.extrapolated ? "extrapolated" : to_string(tuned.report.source))});
  }
  return rows;
}

}  // namespace

std::string mesh_name(const Machine& machine) { return mesh_text(settled(machine).spec()); }

std::string scaling_text(const std::vector<Tuned>& results) {
  constexpr double kLongestBar = 50;
  const std::vector<Row> rows = table_of(results);
  std::string text = title_of(results[0]) + "\n\n";
  for (const Row& row : rows) {
    for (size_t col = 0; col < row.size(); ++col) {
      const auto length = [&](const Row& other) { return other[col].size(); };
      text += fmt::format("{:>{}}", row[col],
                          length(std::ranges::max(rows, {}, length)) + (col > 0 ? 2 : 0));
    }
    text += '\n';
  }
  text += "\nspeed, as a share of the fastest mesh's\n";
  const int64_t least = std::ranges::min(results, {}, [](const Tuned& tuned) {
                          return tuned.report.cycles;
                        }).report.cycles;
  for (const Tuned& tuned : results) {
    const auto marks =
        static_cast<size_t>(std::ceil(kLongestBar * ratio(least, tuned.report.cycles)));
    text += fmt::format("{:>7} |{}\n", mesh_name(machine_of(tuned)), std::string(marks, '#'));
  }
  text += "\nschedules\n";
  for (const Tuned& tuned : results) {
    const auto call = [](const Directive& directive) { return describe({directive.call}); };
    text += fmt::format("{:>7}  {}\n", mesh_name(machine_of(tuned)),
                        join_as(tuned.schedule.data().directives, call, " "));
  }
  return text;
}

std::string scaling_page(const std::vector<Tuned>& results) {
  std::string table;
  for (Row& row : table_of(results)) {
    const std::string_view tag = table.empty() ? "th" : "td";
    if (!table.empty()) row[0] = fmt::format(R"(<a href="{0}/report.html">{0}</a>)", row[0]);
    const auto cell = [&](const std::string& text) {
      return fmt::format(R"(<{0} class="number">{1}</{0}>)", tag, text);
    };
    table += "<tr>" + join_as(row, cell, "") + "</tr>";
  }
  const std::string title = title_of(results[0]);
  return page::document(
      title, page::styled(title, fmt::format("<table>{}</table><h2>Scaling</h2>{}", table,
                                             page::scaling_plot(results))));
}

}  // namespace kintile
