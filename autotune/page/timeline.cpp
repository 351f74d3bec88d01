#include <cmath>
#include "autotune/page/figures.h"
#include "autotune/page/svg.h"
#include "support/text.h"

namespace kintile::page {
namespace {

constexpr size_t kMostTiles = 3;
constexpr size_t kMostSpans = 160;
constexpr size_t kMostTracks = 6;
constexpr size_t kMostColours = 8;
constexpr std::string_view kOtherColour = "#9aa0a8";
constexpr double kLeft = 150, kWidth = 800, kRow = 15;

/// As much of the run as one tile's first spans cover.
double shown_cycles(const mesh::Recording& recording) {
  const std::vector<mesh::Span>& spans = recording.spans.begin()->second;
  return std::max(spans.size() > kMostSpans ? spans[kMostSpans].end : recording.cycles, 1.0);
}

/// Of the work that takes most time.
std::vector<std::string> longest_names(const mesh::Recording& recording,
                                       const std::vector<Track>& rows) {
  std::map<std::string, double> cycles;
  for (const Track& track : rows) {
    for (const mesh::Span& span : track.spans)
      cycles[name_of(recording, span)] += span.end - span.begin;
  }
  std::vector<std::string> names;
  for (const auto& [name, total] : cycles) names.push_back(name);
  std::ranges::stable_sort(names, std::greater(),
                           [&](const std::string& name) { return cycles[name]; });
  names.resize(std::min(names.size(), kMostColours));
  return names;
}

}  // namespace

std::vector<Track> tracks_of(const std::vector<mesh::Span>& spans) {
  std::vector<mesh::Span> sorted = spans;
  std::ranges::stable_sort(sorted, {}, &mesh::Span::begin);
  std::vector<Track> tracks{{"matrix", Engine::Matrix, {}}, {"vector", Engine::Vector, {}}};
  for (const mesh::Span& span : sorted) {
    auto track = std::ranges::find_if(tracks, [&](const Track& other) {
      return other.engine == span.engine &&
             (span.engine != Engine::Dma || other.spans.back().end <= span.begin);
    });
    if (track == tracks.end())
      track =
          tracks.insert(track, {fmt::format("transfers {}", tracks.size() - 1), Engine::Dma, {}});
    track->spans.push_back(span);
  }
  std::erase_if(tracks, [](const Track& track) { return track.spans.empty(); });
  return tracks;
}

std::string name_of(const mesh::Recording& recording, const mesh::Span& span) {
  if (span.engine != Engine::Dma) return recording.names[span.label];
  const mesh::Traffic& traffic = recording.traffic[span.label];
  return fmt::format("{} {}", traffic.kind, traffic.tensor);
}

std::string cause_text(const Plan& plan, const mesh::Traffic& traffic) {
  if (traffic.cause == kNone) return "no call: the tile needs it once";
  const Directive& cause = plan.stages[traffic.stage].nest.directives[traffic.cause];
  if (!cause.is_derived()) return as_utf8(describe(cause));
  // The printed schedule starts with a line of its own, and has one for each call.
  int line = 1;
  std::string stage;
  for (const Directive& directive : plan.schedule.data().directives) {
    ++line;
    if (directive.as<StageCall>()) stage = directive.as<StageCall>()->func;
    if (stage == plan.pipeline.stages[traffic.stage].func &&
        to_string(directive.call) == to_string(cause.call))
      break;
  }
  return fmt::format("line {}: {}", line, describe(cause));
}

std::string timeline(const Plan& plan, const mesh::Recording& recording) {
  if (recording.spans.empty()) return "";
  std::vector<Track> rows;
  const size_t tiles = std::min(kMostTiles, recording.spans.size());
  for (size_t at = 0; at < tiles; ++at) {
    const auto& [tile, spans] = *std::next(
        recording.spans.begin(), static_cast<std::ptrdiff_t>(at * (recording.spans.size() - 1) /
                                                             std::max<size_t>(tiles - 1, 1)));
    std::vector<Track> tracks = tracks_of(spans);
    tracks.resize(std::min(tracks.size(), kMostTracks));
    if (!tracks.empty())
      tracks[0].name =
          fmt::format("tile {} {}", to_string(plan.machine.spec().coord_of(tile)), tracks[0].name);
    rows.insert(rows.end(), tracks.begin(), tracks.end());
    rows.emplace_back();
  }

  const double cycles = shown_cycles(recording);
  const double height = kRow * static_cast<double>(rows.size());
  Svg svg(kLeft + kWidth + 30, height + 24);
  for (int tick = 0; tick <= 4; ++tick) {
    const double x = kLeft + kWidth * tick / 4;
    svg.line({x, 0}, {x, height - kRow / 2}, kFaint);
    svg.text({x, height + 6}, short_number(std::round(cycles * tick / 4)), "middle");
  }
  svg.text({kLeft - 20, height + 6}, "cycle", "end");
  const std::vector<std::string> longest = longest_names(recording, rows);
  const auto colour_of = [&](const std::string& name) {
    const auto found = std::ranges::find(longest, name);
    return found == longest.end() ? kOtherColour : series_colour(found - longest.begin());
  };
  double top = 0;
  for (const Track& track : rows) {
    svg.text({kLeft - 6, top + 10}, track.name, "end");
    for (const mesh::Span& span : track.spans) {
      if (span.begin >= cycles) break;
      const std::string name = name_of(recording, span);
      const double length = kWidth * (std::min(span.end, cycles) - span.begin) / cycles;
      svg.box({kLeft + kWidth * span.begin / cycles, top}, {std::max(length - 0.5, 0.6), kRow - 3},
              colour_of(name), fmt::format("{}: {:.0f} cycles", name, span.end - span.begin));
    }
    top += kRow;
  }
  std::string legend;
  for (const std::string& name : longest)
    legend += fmt::format(R"(<span><i style="background:{}"></i>{}</span> )", colour_of(name),
                          escaped(name));
  if (longest.size() == kMostColours) legend += "<span>others in grey</span>";
  return fmt::format(
      R"(<figure><figcaption>The first {:.3g}% of the run</figcaption>{}<p class="legend">{}</p></figure>)",
      100 * cycles / std::max(recording.cycles, 1.0), svg.finish("Timeline"), legend);
}

}  // namespace kintile::page
