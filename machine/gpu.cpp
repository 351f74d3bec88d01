#include "machine/gpu.h"

#include <dlfcn.h>
#include <kintile/errors.h>

#include "machine/spec.h"
#include "support/text.h"

namespace kintile {
namespace {

struct Device {
  int number = 0;
  int multiprocessors = 0;
  int memory_kilohertz = 0;
  int memory_bus_bits = 0;
  int shared_bytes = 0;
  bool is_hopper = false;
};

[[noreturn]] void refuse(std::string_view reason) {
  fail<ValueError>(
      "the machine gpu needs a CUDA or ROCm device, but {}; the presets a100 and h100 need none",
      reason);
}

template <typename Result = int, typename... Arguments>
Result call(void* driver, const char* name, Arguments... arguments) {
  const auto function = reinterpret_cast<Result (*)(Arguments...)>(dlsym(driver, name));
  if (!function) refuse(fmt::format("the driver has no {}", name));
  return function(arguments...);
}

/// The numbers are those of CUdevice_attribute in cuda.h.
Device cuda_device(void* driver) {
  const auto require = [&](const char* name, auto... arguments) {
    const int status = call(driver, name, arguments...);
    if (status == 0) return;
    const char* text = nullptr;
    call(driver, "cuGetErrorString", status, &text);
    refuse(fmt::format("the driver's {} says: {}", name, text ? text : std::to_string(status)));
  };
  int number = 0;
  require("cuInit", 0U);
  // A thread that has not used CUDA yet has no context, and would get the first device.
  if (call(driver, "cuCtxGetDevice", &number) != 0) require("cuDeviceGet", &number, 0);
  const auto ask = [&](int attribute) {
    int value = 0;
    require("cuDeviceGetAttribute", &value, attribute, number);
    return value;
  };
  constexpr int kHopper = 9;
  return {.number = number,
          .multiprocessors = ask(16),
          .memory_kilohertz = ask(36),
          .memory_bus_bits = ask(37),
          .shared_bytes = ask(97),
          .is_hopper = ask(75) >= kHopper};
}

/// The numbers are those of hipDeviceAttribute_t in hip_runtime_api.h.
Device rocm_device(void* driver) {
  const auto require = [&](const char* name, auto... arguments) {
    if (const int status = call(driver, name, arguments...); status != 0)
      refuse(fmt::format("the driver's {} says: {}", name,
                         call<const char*>(driver, "hipGetErrorString", status)));
  };
  int number = 0;
  require("hipGetDevice", &number);
  const auto ask = [&](int attribute) {
    int value = 0;
    require("hipDeviceGetAttribute", &value, attribute, number);
    return value;
  };
  return {.number = number,
          .multiprocessors = ask(63),
          .memory_kilohertz = ask(60),
          .memory_bus_bits = ask(59),
          .shared_bytes = ask(74)};
}

/// PyTorch for ROCm carries its own runtime, so one that is loaded already comes first.
Device current_device() {
  for (const int only_if_loaded : {RTLD_NOLOAD, 0}) {
    for (const char* name : {"libcuda.so.1", "libamdhip64.so.7", "libamdhip64.so.6"}) {
      if (void* driver = dlopen(name, RTLD_NOW | RTLD_LOCAL | only_if_loaded))
        return std::string_view(name).starts_with("libcuda") ? cuda_device(driver)
                                                             : rocm_device(driver);
    }
  }
  refuse("neither libcuda.so.1 nor libamdhip64.so can be loaded");
}

/// Rewrites the first line of `key` that comes after `table`.
void set_value(std::string& file, std::string_view table, std::string_view key,
               std::string_view value) {
  const size_t start = file.find(fmt::format("\n{} = ", key), file.find(table)) + 1;
  file.replace(start, file.find('\n', start) - start, fmt::format("{} = {}", key, value));
}

}  // namespace

int current_gpu_number() { return current_device().number; }

std::string current_gpu_file() {
  const Device device = current_device();
  const std::string preset = device.is_hopper ? "h100" : "a100";
  std::string file = preset_files().at(preset);
  const int multiprocessors = device.multiprocessors;
  // The bus carries two words in each of its cycles.
  const double bytes_per_second = 2e3 * device.memory_kilohertz * device.memory_bus_bits / 8;
  const double port_bytes_per_cycle =
      bytes_per_second / multiprocessors / parse_machine(file, preset).clock_hz;
  set_value(file, "", "name", "\"gpu\"");
  set_value(file, "", "mesh", fmt::format("[1, {}]", multiprocessors));
  set_value(file, "[sram]", "bytes", std::to_string(device.shared_bytes));
  if (bytes_per_second > 0)
    set_value(file, "[dram]", "port_bytes_per_cycle", fmt::format("{:.2f}", port_bytes_per_cycle));
  return file;
}

}  // namespace kintile
