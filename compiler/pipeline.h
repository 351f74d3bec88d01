// From an algorithm and a schedule to a Plan.
#pragma once

#include "compiler/memory/plan.h"

namespace kintile {

/// The problem in the form that the target compiles.
Problem as_compiled(Problem problem, const Target& target);

/// The schedule must have no open sizes. A fault of the problem's own, or of a `place` call, is
/// thrown.
OrRefusal<Plan> try_plan(const Problem& problem, const Target& target, const Schedule& schedule);

/// The same, but a refusal is thrown as a ScheduleError or a FitError.
Plan make_plan(const Problem& problem, const Target& target, const Schedule& schedule);

/// Checks what the passes must guarantee. A failure is a fault of the compiler's.
void verify(const Plan& plan);

/// Pseudo-code for every stage, with notes on what fused.
std::string to_string(const Plan& plan);

/// One instruction's line of that pseudo-code, or nothing if it has none.
std::string statement_text(const Plan& plan, size_t stage, int position);

}  // namespace kintile
