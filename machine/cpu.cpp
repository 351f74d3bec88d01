#include "machine/cpu.h"

#include <kintile/errors.h>
#include <unistd.h>
#if defined(__x86_64__)
#include <cpuid.h>
#else
#include <sys/auxv.h>
#endif

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdlib>
#include <set>
#include <vector>

#include "support/text.h"

namespace kintile {
namespace {

struct Level {
  Isa isa;
  Dots dots;
  std::string_view name;
  std::string_view target;  ///< Empty if nothing is exported for it.
};

constexpr std::array kLevels{Level{Isa::Sse2, Dots::None, "sse2", ""},
                             Level{Isa::Avx2, Dots::None, "avx2", "x86-64"},
                             Level{Isa::Avx512, Dots::None, "avx512", "avx512"},
                             Level{Isa::Avx512, Dots::Int8, "icelake", "icelake"},
                             Level{Isa::Avx512, Dots::Bf16, "zen4", "zen4"},
                             Level{Isa::Avx512, Dots::Tiles, "amx", "amx"},
                             Level{Isa::Neon, Dots::None, "neon", "aarch64"},
                             Level{Isa::Neon, Dots::Int8, "neon-dot", "aarch64-dot"},
                             Level{Isa::Neon, Dots::Bf16, "neon-bf16", "aarch64-bf16"},
                             Level{Isa::RiscV, Dots::None, "riscv", "riscv64"}};

const Level& level_of(const Cpu& cpu) {
  return *std::ranges::find_if(
      kLevels, [&](const Level& level) { return level.isa == cpu.isa && level.dots == cpu.dots; });
}

#if defined(__x86_64__)
/// For the features that some compilers' __builtin_cpu_supports does not know.
struct Features {
  explicit Features(unsigned leaf, unsigned part = 0) {
    __get_cpuid_count(leaf, part, &eax, &ebx, &ecx, &edx);
  }
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
};

bool has_all(unsigned word, unsigned bits) { return (word & bits) == bits; }
#endif

/// Narrowest first. Halide compiles each for one whole processor: Haswell, Skylake, Zen 4 or
/// Sapphire Rapids. So LLVM may use all that it has, and a virtual machine may hide any one
/// feature.
std::vector<Cpu> supported_cpus() {
#if defined(__x86_64__)
  const Features extended(0x80000001), recent(7), latest(7, 1);
  std::vector<Cpu> cpus{describe_cpu(Isa::Sse2)};
  const bool is_haswell = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
                          __builtin_cpu_supports("bmi") && __builtin_cpu_supports("bmi2") &&
                          has_all(Features(1).ecx, bit_SSE3 | bit_SSSE3 | bit_SSE4_1 | bit_SSE4_2 |
                                                       bit_POPCNT | bit_MOVBE | bit_F16C) &&
                          has_all(extended.ecx, bit_LZCNT);
  if (!is_haswell) return cpus;
  cpus.push_back(describe_cpu(Isa::Avx2));
  const bool is_skylake = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512cd") &&
                          __builtin_cpu_supports("avx512vl") &&
                          __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq");
  if (!is_skylake) return cpus;
  cpus.push_back(describe_cpu(Isa::Avx512));
  const bool is_icelake =
      has_all(recent.ebx, bit_AVX512IFMA) &&
      has_all(recent.ecx, bit_AVX512VBMI | bit_AVX512VBMI2 | bit_AVX512VNNI | bit_AVX512BITALG |
                              bit_AVX512VPOPCNTDQ | bit_GFNI);
  if (is_icelake) cpus.push_back(describe_cpu(Isa::Avx512, Dots::Int8));
  const bool has_dots = is_icelake && has_all(latest.eax, bit_AVX512BF16);
  // Compilers' headers spell these in several ways.
  constexpr unsigned kAmxAndFp16 = 0xf << 22, kAvxVnni = 1 << 4;
  if (has_dots && has_all(extended.ecx, bit_SSE4a))
    cpus.push_back(describe_cpu(Isa::Avx512, Dots::Bf16));
  if (has_dots && has_all(recent.edx, kAmxAndFp16) && has_all(latest.eax, kAvxVnni))
    cpus.push_back(describe_cpu(Isa::Avx512, Dots::Tiles));
  return cpus;
#elif defined(__aarch64__)
  std::vector<Cpu> cpus{describe_cpu(Isa::Neon)};
  if ((getauxval(AT_HWCAP) & HWCAP_ASIMDDP) == 0) return cpus;
  cpus.push_back(describe_cpu(Isa::Neon, Dots::Int8));
  if ((getauxval(AT_HWCAP2) & HWCAP2_BF16) != 0)
    cpus.push_back(describe_cpu(Isa::Neon, Dots::Bf16));
  return cpus;
#else
#error "Kintile runs on x86-64 and AArch64"
#endif
}

Cpu chosen_cpu() {
  const std::vector<Cpu> cpus = supported_cpus();
  const char* wanted = std::getenv("KINTILE_ISA");
  if (!wanted || *wanted == '\0') return cpus.back();
  for (const Cpu& cpu : cpus) {
    if (lowercase(wanted) == to_string(cpu)) return cpu;
  }
  fail<ValueError>("KINTILE_ISA is '{}', but this processor runs only {}", wanted,
                   join_as(cpus, [](const Cpu& cpu) { return to_string(cpu); }));
}

}  // namespace

Cpu describe_cpu(Isa isa, Dots dots) {
  switch (isa) {
    case Isa::Sse2: return {isa, 4, 16, dots};
    case Isa::Avx2: return {isa, 8, 16, dots};
    case Isa::Avx512: return {isa, 16, 32, dots};
    case Isa::Neon:
    case Isa::RiscV: break;
  }
  return {isa, 4, 32, dots};
}

Cpu cpu_for_target(const std::string& target) {
  std::set<std::string_view> names;
  for (const Level& level : kLevels) {
    if (level.target.empty()) continue;
    if (level.target == lowercase(target)) return describe_cpu(level.isa, level.dots);
    names.insert(level.target);
  }
  fail<ValueError>("unknown target '{}'; the targets are {}", target,
                   join_as(names, std::identity()));
}

std::string target_name(const Cpu& cpu) {
  const Level& level = level_of(cpu);
  return std::string(level.target.empty() ? level.name : level.target);
}

const Cpu& host_cpu() {
  static const Cpu cpu = chosen_cpu();
  return cpu;
}

int64_t host_l2_bytes() {
  constexpr int64_t kUsualBytes = int64_t{512} << 10;
  const int64_t reported = sysconf(_SC_LEVEL2_CACHE_SIZE);
  return reported > 0 ? reported : kUsualBytes;
}

double host_clock_hz() {
  static const double clock_hz = [] {
    constexpr int kTries = 8;
    constexpr int kAdditions = 400'000;
    double fastest = 0;
    for (int attempt = 0; attempt < kTries; ++attempt) {
      uint64_t total = 0;
      uint64_t step = 1;
      const auto start = std::chrono::steady_clock::now();
#pragma GCC unroll 8
      for (int at = 0; at < kAdditions; ++at) {
        total += step;
        asm volatile("" : "+r"(total), "+r"(step));
      }
      fastest = std::max(
          fastest,
          kAdditions /
              std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
    }
    return fastest;
  }();
  return clock_hz;
}

std::string_view to_string(Isa isa) { return to_string(describe_cpu(isa)); }

std::string_view to_string(const Cpu& cpu) { return level_of(cpu).name; }

}  // namespace kintile
