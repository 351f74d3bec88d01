#pragma once

#include "targets/backend.h"

namespace kintile {

/// `complete_schedule`, kept in the cache if nothing is given. The search takes most of the time
/// of a first call whose kernels are compiled already.
Schedule default_schedule(const Problem& problem, const Backend& backend, const Schedule& given);

}  // namespace kintile
