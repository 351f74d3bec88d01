// What an emulated run did, for the report and the trace.
#pragma once

#include <map>

#include "compiler/trace/trace.h"
#include "machine/usage.h"
#include "targets/mesh/routes.h"

namespace kintile::mesh {

/// Transfers of one kind that one instruction makes.
struct Traffic {
  size_t stage;
  std::string tensor;
  std::string_view kind;
  int cause;  ///< Among the stage's calls, or kNone.
  int64_t count = 0;
  double bytes = 0;
  double cycles = 0;  ///< From start to arrival, summed.
};

/// Work on an engine, or with Engine::Dma a transfer from its start to the end of this tile's part.
struct Span {
  int tile;
  Engine engine;
  double begin;
  double end;
  int label;  ///< Into Recording::names; for a transfer, into Recording::traffic.
  int64_t bytes = 0;
};

struct Recording {
  /// Spans are kept for these tiles, up to a limit for each.
  static constexpr size_t kMostTiles = 32;
  static constexpr size_t kMostSpansEach = 4000;

  double cycles = 0;
  /// The repeats of a steady loop that the run left out, to be quicker.
  int64_t blocks_left_out = 0;
  std::vector<std::array<double, kEngineCount>> engine_cycles;  ///< By tile.
  std::map<std::pair<Coord, Coord>, double> link_cycles;        ///< From router to router.
  std::vector<Traffic> traffic;
  std::vector<std::string> names;
  std::map<int, std::vector<Span>> spans;  ///< By tile.
};

/// Adds one stage's run to a Recording.
class Recorder {
 public:
  Recorder(Recording& recording, const Plan& plan, size_t stage, const Trace& trace);

  void add_work(int tile, Engine engine, const Task& task, double now);
  void start_transfer(int transfer, double now) { started_[transfer] = now; }
  void finish_part(int tile, int transfer, double now);
  void finish_transfer(int transfer, double now);
  void finish(const Links& links, double cycles);

 private:
  int traffic_of(int transfer);
  void add_span(Span span);

  Recording& recording_;
  const Plan& plan_;
  size_t stage_;
  const Trace& trace_;
  double origin_;
  int first_name_;
  std::vector<double> started_;
  std::map<std::pair<int, std::string_view>, int> traffic_;
};

}  // namespace kintile::mesh
