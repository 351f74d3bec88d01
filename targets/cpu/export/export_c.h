// Whole kernels as C, for programs that do not link Kintile. docs/exporting.md has the interface.
#pragma once

#include "compiler/memory/plan.h"
#include "machine/cpu.h"

namespace kintile::cpu {

/// Writes NAME.h, NAME.c and all that they need, for any sizes; and program.json, for the Plan's.
void export_c(const Plan& plan, const Cpu& cpu, const std::string& folder);

/// The headers beside this one that exported code includes, by file name.
const std::map<std::string, std::string>& support_files();

}  // namespace kintile::cpu
