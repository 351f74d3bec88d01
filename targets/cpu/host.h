#pragma once

#include "targets/executable.h"

namespace kintile::cpu {

/// Runs a Plan on this computer's cores. A thread takes whole tiles, and pauses one where it must
/// reduce with others, so any mesh runs on any number of threads.
std::unique_ptr<Executable> build_for_host(Plan plan);

}  // namespace kintile::cpu
