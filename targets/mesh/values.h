// The emulated machine's memory. Each tile has a private arena, and data gets there only through
// the Script's transfers.
#pragma once

#include "targets/cpu/runner.h"
#include "targets/cpu/views.h"

namespace kintile::mesh {

/// A task, and the tile that it belongs to.
struct TaskRef {
  int tile;
  const Task* task;
};

class Values {
 public:
  /// `tensors` are the pipeline's. Placed inputs are put in their shards now.
  Values(const Plan& plan, const cpu::PlanKernels& kernels, std::vector<Array> tensors,
         std::vector<double> params);

  void begin_stage(size_t stage, const Trace& trace);
  /// Fills the slots that a task is first to write with NaN. It must come as the task is issued:
  /// the later parts of a block may land before the first.
  void poison(TaskRef ref);
  /// A Compute, a Merge or a Copy.
  void run(TaskRef ref);
  /// Of a Compute that has run, and whose result is one integer.
  bool is_zero(TaskRef ref);
  /// `parties` are the senders, then the receivers.
  void move(const Transfer& transfer, std::span<const TaskRef> parties);
  /// Copies placed outputs from their shards to the caller's arrays.
  void collect();

 private:
  int64_t arena(int tile);
  char* slot_data(int tile, const Use& use);
  cpu::View shard_view(const Placement& placement, const TileShard& shard);
  /// By the tensor's axes, in DRAM or in the tile's shard.
  cpu::View tensor_view(int tensor, int tile);
  void copy_shards(Role role);

  /// Points the runner at the task's slots.
  void bind(TaskRef ref);
  void merge(int position, void* accumulator, const void* incoming) const;
  void merge_piece(TaskRef ref);
  void copy_on_tile(TaskRef ref);
  const Use& moved_by(TaskRef ref) const;
  cpu::View slot_view(TaskRef ref);
  cpu::View window_view(int position, int home);

  const Plan& plan_;
  const cpu::PlanKernels& kernels_;
  std::vector<Array> tensors_;
  std::vector<double> params_;
  std::map<int, std::shared_ptr<void>> stand_ins_;  ///< By tensor; see `copy_on_tile`.
  std::vector<std::shared_ptr<void>> arenas_;
  int64_t arena_bytes_ = 0;
  const StagePlan* stage_ = nullptr;
  const Trace* trace_ = nullptr;
  std::optional<cpu::BlockRunner> runner_;
};

}  // namespace kintile::mesh
