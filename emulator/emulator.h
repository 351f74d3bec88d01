// Runs a Plan on an emulated mesh: for time alone, or for time and values.
#pragma once

#include "emulator/values.h"
#include "machine/usage.h"

namespace kintile {

/// Stages run one after another. `values` may be null.
Usage emulate_plan(const Plan& plan, Values* values);

/// One stage, by discrete events. Each engine takes the oldest of its tasks whose slots are ready.
/// Throws RunError for an overflow, a dropped message or a deadlock.
Usage emulate_script(const Plan& plan, size_t stage, const Script& script, Values* values);

}  // namespace kintile
