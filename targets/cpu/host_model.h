#pragma once

#include "cost/model.h"

namespace kintile::cpu {

/// What scripts/fit-model varies. Most of these values were fitted to timings of about 700
/// schedules of 40 problems on one AVX2 core.
struct HostConstants {
  /// Blocks share the L2 cache with whatever streams through it.
  double usable_share_of_cache = 0.55;
  double rolled_share = 0.025;  ///< Added to a contraction whose depth loop is not unrolled.

  double call_cycles = 230;        ///< For each block.
  double outer_cycles = 20;        ///< For each call of a kernel within one block.
  double op_cycles = 0.42;         ///< For one simple operation on a vector.
  double tile_cycles = 28;         ///< To start and store a typical register block.
  double row_cycles = 4;           ///< To start a row of a map or a copy.
  double fold_cycles = 5;          ///< To add up the lanes of a contraction's accumulator.
  double joint_fold_cycles = 3;    ///< The same, where several are folded together.
  double row_fold_cycles = 8;      ///< The same, for a row of any other reduction.
  double edge_cycles = 2;          ///< For a vector outside a whole register block.
  double line_cycles = 0.23;       ///< What shows of a line from L2 inside a contraction.
  double conflict_cycles = 0.15;   ///< For a line that a set conflict has evicted from L1.
  double far_conflict_cycles = 3;  ///< The same, from L2.
  /// For each row of a result that cores share, since each prefetches into the other's part.
  double shared_row_cycles = 250;

  // For each element of a copy.
  double copy_cycles = 0.1;
  double transpose_cycles = 0.35;
  double gather_cycles = 6;

  // For each run of contiguous bytes, until the hardware prefetcher has caught on.
  double copied_run_cycles = 12;
  double viewed_run_cycles = 19;
  double short_run_cycles = 40;  ///< More, if nothing prefetches it and it ends before that.

  // Cycles for each byte. Reading in place overlaps with the arithmetic, so less of it shows.
  double cached_byte = 0.06;         ///< Copied from a tensor that fits in L2.
  double copied_byte = 0.15;         ///< From memory, with nothing to hide the wait.
  double streamed_byte = 0.056;      ///< In long runs, which the hardware prefetches.
  double many_rows_byte = 0.075;     ///< The same, along many rows at once.
  double prefetched_byte = 0.07;     ///< Prefetched by the kernel of the block before.
  double short_rows_byte = 0.11;     ///< In short rows that adjoin.
  double strided_byte = 0.3;         ///< In short rows that lie apart.
  double first_box_byte = 0.6;       ///< Of a block's first gathered box, which nothing prefetches.
  double crowded_byte = 0.03;        ///< Fetched into an L2 that is nearly full.
  double past_l1_byte = 0.0025;      ///< Of a block that has left L1.
  double spilled_byte = 0.04;        ///< Of a block that has left L2.
  double spilled_panel_byte = 0.02;  ///< The same, in each pass of a contraction.
  double many_streams_byte = 0.04;   ///< In more rows than the hardware can prefetch.
};

/// A core does one thing at a time, and pays for what misses its caches.
Estimate model_host(const MappedStage& stage, const Blocking& blocking,
                    const TileSample::Tile& tile, const HostConstants& constants = {});

}  // namespace kintile::cpu
