// A rank's blocks are large, so that messages are few. This pass cuts them into strips, which stay
// in a core's cache from one kernel to the next, and which the rank's threads share out.
#pragma once

#include "compiler/trace/trace.h"

namespace kintile::mpi {

/// Compute tasks that follow each other. All of them run on one strip, and then on the next.
struct StripLoop {
  std::vector<int> positions;  ///< In the Program, for each task.
  int var = kNone;             ///< kNone for one task that runs whole.
  int64_t size = 1;
  /// By buffer: true if only these tasks use it, so that each strip may reuse the last one's
  /// memory.
  std::vector<bool> is_scratch{};

  auto operator<=>(const StripLoop&) const = default;
};

struct Strips {
  std::vector<StripLoop> loops;  ///< Each different one, in the order of their first runs.
  std::vector<int> loop_at;      ///< By task: the loop that starts with it, or kNone.
};

/// Puts every Compute task of one of the Trace's tiles into a loop.
Strips cut_strips(const StagePlan& stage, const Trace& trace, int tile, int threads);

/// Zero unless the buffer is cut into panels along `var`.
int64_t panel_width(const StagePlan& stage, int buffer, int var);

/// The buffer whose memory this one lies in, which is mostly itself.
inline int owner_of(const StagePlan& stage, int buffer) {
  const int replaced = stage.layout.buffers[buffer].replaces;
  return replaced == kNone ? buffer : replaced;
}

}  // namespace kintile::mpi
