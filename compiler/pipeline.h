// Programs bound to a machine and to sizes. This is all that the executors share.
#pragma once

#include <kintile/machine.h>

#include "targets/cpu/calls.h"

namespace kintile {

struct InstructionCalls {
  std::optional<KernelCall> plain;
  std::optional<KernelCall> unmasked;
};

struct StagePlan {
  Nest nest;
  Program program;
  Mapping mapping;
  Layout layout;
  std::vector<BufferMemory> memory;
  /// Of one tile, shards included.
  int64_t sram_bytes = 0;
  /// By instruction. On a mesh, loads and stores are transfers and have none.
  std::vector<InstructionCalls> calls;
};

struct Plan {
  Problem problem;
  Machine machine;
  Schedule schedule;
  Pipeline pipeline;
  Placements placements;
  std::vector<StagePlan> stages;  ///< As Pipeline::stages.

  LaidOutStage view(const StagePlan& stage) const {
    return {{pipeline, placements, machine.spec(), stage.nest, stage.program, stage.mapping,
             stage.layout},
            stage.memory};
  }
};

/// The schedule must have no open sizes, and the machine must be settled. Register blocks are
/// chosen for `cpu`.
Plan make_plan(const Problem& problem, const Machine& machine, const Schedule& schedule,
               const Cpu& cpu = host_cpu());

/// Where the Program skips blocks, or kNone.
NodeId mask_of(const Program& program);

/// The block that a buffer covers while its variables have these ranges.
void region_of(const Buffer& buffer, BoxView box, Box& region);

/// Where in the tile's SRAM a buffer's axes would all be zero, when a slot holds `region`.
int64_t origin_of(const BufferMemory& memory, DType type, int slot, BoxView region);

/// Trims a load's region to its tensor. False if nothing is left.
bool clip_region(const Buffer& buffer, const Shape& shape, Box& region);

/// Checks what the passes must guarantee. A failure is a fault of the compiler's.
void verify(const Plan& plan);

/// Pseudo-code for every stage, with notes on what fused.
std::string to_string(const Plan& plan);

}  // namespace kintile
