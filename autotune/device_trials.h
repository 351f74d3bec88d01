// Times candidates on a device, where compiling one costs far more than running it.
#pragma once

#include "autotune/trials.h"

namespace kintile {

/// Times the model's best, and then the neighbours of the fastest, within what `kept` leaves open.
/// It leaves the trials that it timed, fastest first.
void race_trials(const Problem& problem, const Backend& backend, DeviceTimer& timer,
                 const Schedule& kept, std::vector<Trial>& trials, Progress& progress);

}  // namespace kintile
