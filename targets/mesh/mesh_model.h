#pragma once

#include "cost/model.h"

namespace kintile::mesh {

/// What scripts/fit-model varies. These values were fitted to the emulator.
struct MeshConstants {
  /// Resources that are not the bottleneck still get in its way a little.
  double interference = 0.01;
  /// On a torus, the busiest link carries these shares of all that DRAM sends, and of one column's.
  double share_of_rows = 0.07;
  double share_of_column = 0.5;
  /// Of a reduce that one tile waits for, this much is hidden as the others go on.
  double senders_ahead = 0.3;
  /// The tiles of a reduction group are nearer to each other than to DRAM, by this share of the
  /// way.
  double nearer_in_group = 0.75;
  /// Where a blocked packet holds its links, DRAM's traffic takes this much longer.
  double back_pressure = 1.3;
  /// This many batches of stores wait at DRAM while the last block is worked on.
  double stores_behind = 1.5;
  /// Tiles that share loads ask at once, so a block waits for this share of the others.
  double shared_queue = 0.5;
  /// They also store at once. Their next loads wait for that, less this many steps of their loop.
  double steps_past_stores = 0.7;

  // For loops that take turns. Tiles drift apart, and then fill most of each other's waits.
  double needed_first = 0.75;         ///< Of their first blocks, must arrive before work starts.
  double shown_of_reduce = 0.16;      ///< Of a reduce between them, is not hidden.
  double shown_of_step = 0.65;        ///< Of one block's work, each time that a loop starts.
  double loads_before_reduce = 0.73;  ///< Are on the links that a reduce needs.

  // How closely two limits must tie to delay each other; see `soft_max`.
  double burst_sharpness = 10;      ///< The engines and DRAM.
  double latency_sharpness = 2.25;  ///< DRAM's bandwidth and its latency.
  double turn_sharpness = 15;       ///< Work and DRAM, in one of the loops that take turns.
};

/// Engines, ports and DRAM work at once, so the slowest sets the pace; start and end are added.
Estimate model_mesh(const MappedStage& stage, const Blocking& blocking,
                    const TileSample::Tile& tile, const MeshConstants& constants = {});

}  // namespace kintile::mesh
