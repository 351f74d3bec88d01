// Each returns HTML.
#pragma once

#include <kintile/autotune.h>

#include "targets/mesh/recording.h"

namespace kintile::page {

/// The load on each tile's engines and on each link.
std::string heat_maps(const Plan& plan, const mesh::Recording& recording);
/// The start of the run on a few tiles.
std::string timeline(const Plan& plan, const mesh::Recording& recording);
std::string sram_bars(const Plan& plan);
std::string roofline(const Report& report);
/// The model's figures beside the run's. `run` may be null.
std::string model_bars(const Report& report, const Usage* run);
std::string trial_plot(const Tuned& tuned);
/// Time against tiles, for one problem on several meshes.
std::string scaling_plot(const std::vector<Tuned>& results);

/// A row of the timeline or the trace. Its spans do not overlap.
struct Track {
  std::string name;
  Engine engine;
  std::vector<mesh::Span> spans;
};

/// One for each engine, and as many for transfers as are in flight at once.
std::vector<Track> tracks_of(const std::vector<mesh::Span>& spans);
std::string name_of(const mesh::Recording& recording, const mesh::Span& span);
/// "ring.cpp:12: rotate(j, Tiles)", or for a call that no file holds, its line in the schedule.
std::string cause_text(const Plan& plan, const mesh::Traffic& traffic);

}  // namespace kintile::page
