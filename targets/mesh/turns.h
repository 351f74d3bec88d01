// Loops that follow each other on a tile of a mesh. They overlap only as far as their slots reach,
// so each has its own bottleneck, and DRAM may idle between them.
#pragma once

#include "targets/mesh/mesh_model.h"

namespace kintile::mesh {

/// The instructions of one scope, without those of the loops inside it. Times are in cycles.
struct ScopeCost {
  double work = 0;       ///< Of its busier engine.
  double paced = 0;      ///< Of the stage's busier engine.
  double step = 0;       ///< Of one run through its Computes.
  double buffering = 0;  ///< What its transfers take with the slots that they have.
  double reduces = 0;
  double blocked_reduces = 0;  ///< How many share links with loads that can block them.
  double dram = 0;             ///< Over all tiles, as are the next three.
  double one_load = 0;
  double one_store = 0;
  double loaded_early = 0;  ///< What fills its slots before the loop starts.
  double latency = 0;       ///< Of its slowest load.
  bool refills = false;     ///< A run of the loop has more blocks than slots.

  /// `trips` is the number of blocks in one run of the loop.
  void add_load(double dram_cycles, double runs, double trips, double num_stages,
                double latency_cycles);
  void add_store(double dram_cycles, double runs);
};

struct Turns {
  double cycles = 0;
  double idle_dram_cycles = 0;  ///< Between loops.
  /// The Computes that are left when the last load has arrived.
  double last_step = 0;
  bool ends_on_dram = false;
  bool has_several = false;  ///< Some scope holds more than one loop.
};

/// The larger, or more than that if the two are close: near a tie each gets in the other's way.
double soft_max(double a, double b, double sharpness);

Turns take_turns(const Program& program, const Blocking& blocking,
                 const std::vector<ScopeCost>& costs, const MeshConstants& constants);

}  // namespace kintile::mesh
