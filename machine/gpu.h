// The GPU that this process would run on.
#pragma once

#include <string>

namespace kintile {

/// A machine file for the current CUDA or ROCm device: the nearest preset, with the
/// multiprocessors, shared memory and memory bandwidth that the driver reports. Throws ValueError
/// if there is no device.
std::string current_gpu_file();

/// Its number, as PyTorch counts devices.
int current_gpu_number();

}  // namespace kintile
