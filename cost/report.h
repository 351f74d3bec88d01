#pragma once

#include <kintile/report.h>

#include "compiler/memory/plan.h"
#include "machine/usage.h"

namespace kintile {

/// Sets a run's usage against the bound. A measured run has only its cycles measured.
Report make_report(const Plan& plan, const Usage& usage, Report::Source source);

/// Where the time comes from, in words: the source, and whether it is extrapolated.
std::string source_text(const Report& report);

}  // namespace kintile
