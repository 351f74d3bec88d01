// What a stage's kernels need of a multiprocessor, and how long they take.
#pragma once

#include "cost/model.h"
#include "targets/triton/kernels.h"

namespace kintile::triton {

/// How one kernel is launched, and what the model expects of that.
struct Launch {
  int warps = 4;
  /// The depth of the pipeline that brings a contraction's operands into shared memory.
  int stages = 1;
  double registers = 0;  ///< Of a thread.
  double shared_bytes = 0;
  /// Programs that one multiprocessor runs at a time.
  int occupancy = 1;
  double programs = 1;
  /// The parts that split reductions are cut into, all told.
  double parts = 1;
  /// What it needs of registers or shared memory, over what there is.
  double overflow = 0;
  Usage usage{};
};

/// As Kernels::list.
std::vector<Launch> plan_launches(const MappedStage& stage, const Kernels& kernels);

/// The most that any of its kernels needs of registers or shared memory, over what there is.
double least_overflow(const MappedStage& stage, const Kernels& kernels);

/// Reductions are split until a kernel has this many programs.
int64_t programs_to_fill(const MachineSpec& machine, const Launch& launch);

/// The depth that a `fetch` asks for, if one does.
std::optional<int> fetch_depth(const Nest& nest);

}  // namespace kintile::triton
