#pragma once

#include "compiler/trace/trace.h"

namespace kintile::mesh {

/// Which tasks must wait for which, as they read and write the same slots. Tasks are numbered
/// across all tiles. Nothing else orders them, so the engines overlap as far as the slots allow.
struct Hazards {
  std::vector<int> first_task;  ///< By tile, and one past the end.
  std::vector<int> waits_for;   ///< By task: how many others.

  /// The tasks that wait for task t are `successors` from first_successor[t] to the next one.
  std::vector<int> first_successor;
  std::vector<int> successors;
};

Hazards find_hazards(const Trace& trace, const StagePlan& stage);

}  // namespace kintile::mesh
