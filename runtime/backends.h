// The one place that picks a back end.
#pragma once

#include "targets/backend.h"

namespace kintile {

/// For the machine as it is now; see `settled`.
std::shared_ptr<const Backend> backend_for(const Machine& machine);

/// The one that emits code for `target`, which is a name that `emit` takes.
std::shared_ptr<const Backend> backend_for(const Machine& machine, const std::string& target);

}  // namespace kintile
