#pragma once

#include "targets/cpu/codegen/generate.h"

namespace kintile::cpu {

/// The code for each spec: from this process, else from the disk cache, else compiled now, several
/// at a time. Entries are keyed on content, checked before they are loaded, and written without
/// locks.
std::vector<KernelFunction> load_kernels(const std::vector<const KernelSpec*>& specs);

}  // namespace kintile::cpu
