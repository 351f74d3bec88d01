// A stage written out for a mesh: each tile's tasks in order, and the transfers between them.
// Nobody writes communication. It is found here, by comparing the regions that tiles need.
#pragma once

#include "compiler/trace/cursor.h"

namespace kintile {

/// A task's use of one slot of a buffer.
struct Use {
  enum class Mode : uint8_t {
    Read,
    Overwrite,  ///< The first write since the slot was allocated.
    Append,     ///< Another part of the block that the write before it began.
    Update,
  };

  int buffer;
  uint8_t slot;
  Mode mode;
  /// Where in the tile's SRAM the buffer's axes would all be zero, in bytes.
  int64_t origin;
};

struct Task {
  enum class Kind : uint8_t { Compute, Merge, Send, Receive, Copy };

  Kind kind;
  bool fresh = false;
  bool unmasked = false;
  int position;          ///< In the Program.
  int transfer = kNone;  ///< Of a Send or a Receive, whose first use is the block it moves.
  int box = kNone;       ///< Into Trace::ranges, if boxes are kept.
  int piece = kNone;     ///< Likewise, the region of a Merge that is not of the whole block.
  /// A tile numbers its tests of masks on data: the one whose count this task computes, and the one
  /// that may skip it.
  int test = kNone;
  int skipped_by = kNone;
  int first_use = 0;
  int use_count = 0;
  double cycles = 0;  ///< On its engine.
};

struct TileTrace {
  std::vector<Task> tasks;
  std::vector<Use> uses;
  int test_count = 0;

  std::span<const Use> uses_of(const Task& task) const {
    return std::span(uses).subspan(task.first_use, task.use_count);
  }
};

/// It starts once all its tiles have reached their Send or Receive. With no sender it reads the
/// tensor, and with no receiver it writes it. Several senders are reduced on the way.
struct Transfer {
  int position;
  int buffer;
  int region;        ///< Into Trace::ranges, by the buffer's axes.
  int home = kNone;  ///< The tile whose shard is read or written; kNone for DRAM.
  int64_t bytes;
  /// Tiles, in the order in which packets pass them.
  std::vector<int> senders;
  std::vector<int> receivers;
  bool adds = false;  ///< It is added to what its one receiver holds.
};

struct Trace {
  std::vector<TileTrace> tiles;  ///< By index in the mesh.
  std::vector<Transfer> transfers;
  std::vector<Range> ranges;

  BoxView box_of(const Task& task, const Program& program) const {
    return BoxView(ranges).subspan(task.box, program.graph.vars.size());
  }
  BoxView piece_of(const Task& merge, const Buffer& buffer) const {
    return BoxView(ranges).subspan(merge.piece, buffer.axes.size());
  }
  BoxView region_of(const Transfer& transfer, const Program& program) const {
    return BoxView(ranges).subspan(transfer.region, program.buffers[transfer.buffer].axes.size());
  }
};

inline constexpr int64_t kMaxTasks = 20'000'000;

/// Boxes are needed only to run it on data.
Trace make_trace(const Plan& plan, const StagePlan& stage, bool keep_boxes, Skip skip = {});

/// "load", "store", "multicast", "shift", "gather" or "combine".
std::string_view kind_of(const StagePlan& stage, const Transfer& transfer);
/// The call behind a transfer, as an index into the nest's; kNone if there is none.
int cause_of(const StagePlan& stage, const Transfer& transfer);

}  // namespace kintile
