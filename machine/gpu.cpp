#include "machine/gpu.h"

#include <dlfcn.h>
#include <kintile/errors.h>

#include "machine/spec.h"
#include "support/text.h"

namespace kintile {
namespace {

/// The values of CUdevice_attribute in cuda.h.
enum class Attribute : uint8_t {
  Multiprocessors = 16,
  MemoryKilohertz = 36,
  MemoryBusBits = 37,
  CapabilityMajor = 75,
  MostSharedBytesPerBlock = 97,
};

[[noreturn]] void refuse(std::string_view reason) {
  fail<ValueError>(
      "the machine gpu needs a CUDA device, but {}; the presets a100 and h100 need none", reason);
}

class CurrentDevice {
 public:
  CurrentDevice() {
    if (!driver_) refuse(fmt::format("the driver cannot be loaded ({})", dlerror()));
    require("cuInit", 0U);
    // A thread that has not used CUDA yet has no context, and would get the first device.
    if (call("cuCtxGetDevice", &device_) != 0) require("cuDeviceGet", &device_, 0);
  }

  int number() const { return device_; }

  int operator[](Attribute attribute) const {
    int value = 0;
    require("cuDeviceGetAttribute", &value, static_cast<int>(attribute), device_);
    return value;
  }

 private:
  template <typename... Arguments>
  int call(const char* name, Arguments... arguments) const {
    const auto function = reinterpret_cast<int (*)(Arguments...)>(dlsym(driver_, name));
    if (!function) refuse(fmt::format("the driver has no {}", name));
    return function(arguments...);
  }

  template <typename... Arguments>
  void require(const char* name, Arguments... arguments) const {
    const int status = call(name, arguments...);
    if (status == 0) return;
    const char* text = nullptr;
    call("cuGetErrorString", status, &text);
    refuse(fmt::format("the driver's {} says: {}", name, text ? text : std::to_string(status)));
  }

  void* driver_ = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  int device_ = 0;
};

/// Rewrites the first line of `key` that comes after `table`.
void set_value(std::string& file, std::string_view table, std::string_view key,
               std::string_view value) {
  const size_t start = file.find(fmt::format("\n{} = ", key), file.find(table)) + 1;
  file.replace(start, file.find('\n', start) - start, fmt::format("{} = {}", key, value));
}

}  // namespace

int current_gpu_number() { return CurrentDevice().number(); }

std::string current_gpu_file() {
  constexpr int kHopper = 9;
  const CurrentDevice device;
  const std::string preset = device[Attribute::CapabilityMajor] >= kHopper ? "h100" : "a100";
  std::string file = preset_files().at(preset);
  const int multiprocessors = device[Attribute::Multiprocessors];
  // The bus carries two words in each of its cycles.
  const double bytes_per_second =
      2e3 * device[Attribute::MemoryKilohertz] * device[Attribute::MemoryBusBits] / 8;
  const double port_bytes_per_cycle =
      bytes_per_second / multiprocessors / parse_machine(file, preset).clock_hz;
  set_value(file, "", "name", "\"gpu\"");
  set_value(file, "", "mesh", fmt::format("[1, {}]", multiprocessors));
  set_value(file, "[sram]", "bytes", std::to_string(device[Attribute::MostSharedBytesPerBlock]));
  if (bytes_per_second > 0)
    set_value(file, "[dram]", "port_bytes_per_cycle", fmt::format("{:.2f}", port_bytes_per_cycle));
  return file;
}

}  // namespace kintile
