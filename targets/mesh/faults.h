// Finds what is wrong with a Trace, and says it in terms of tiles and tensors.
#pragma once

#include "compiler/trace/trace.h"

namespace kintile::mesh {

/// Throws RunError if a tile uses a slot that lies past the end of its SRAM.
void check_sram(const Plan& plan, const StagePlan& stage, const Trace& trace);

/// Throws RunError if a transfer lacks a Send or a Receive.
void check_messages(const Plan& plan, const StagePlan& stage, const Trace& trace);

/// Throws the RunError that names a cycle of waiting tiles. `is_posted` tells whether a task has
/// reached its transfer, and `is_done` whether it has ended.
[[noreturn]] void report_deadlock(const Plan& plan, const StagePlan& stage, const Trace& trace,
                                  const std::function<bool(int tile, int task)>& is_posted,
                                  const std::function<bool(int tile, int task)>& is_done);

}  // namespace kintile::mesh
