#include "machine/cpu.h"

#include <kintile/errors.h>
#include <unistd.h>
#if defined(__x86_64__)
#include <cpuid.h>
#endif

#include <array>
#include <chrono>
#include <cstdlib>
#include <map>
#include <vector>

#include "support/text.h"

namespace kintile {
namespace {

#if defined(__x86_64__)
/// For the features that some compilers' __builtin_cpu_supports does not know.
bool has_in_ecx(unsigned leaf, unsigned bits) {
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
  return __get_cpuid(leaf, &eax, &ebx, &ecx, &edx) != 0 && (ecx & bits) == bits;
}
#endif

/// Narrowest first. Halide compiles AVX2 for Haswell and AVX-512 for Skylake, so LLVM may use all
/// that those have, and a virtual machine may hide any one feature.
std::vector<Isa> supported_isas() {
#if defined(__x86_64__)
  constexpr unsigned kExtendedLeaf = 0x80000001;
  std::vector<Isa> isas{Isa::Sse2};
  const bool is_haswell = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
                          __builtin_cpu_supports("bmi") && __builtin_cpu_supports("bmi2") &&
                          has_in_ecx(1, bit_SSE3 | bit_SSSE3 | bit_SSE4_1 | bit_SSE4_2 |
                                            bit_POPCNT | bit_MOVBE | bit_F16C) &&
                          has_in_ecx(kExtendedLeaf, bit_LZCNT);
  if (!is_haswell) return isas;
  isas.push_back(Isa::Avx2);
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512cd") &&
      __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bw") &&
      __builtin_cpu_supports("avx512dq")) {
    isas.push_back(Isa::Avx512);
  }
  return isas;
#elif defined(__aarch64__)
  return {Isa::Neon};
#else
#error "Kintile runs on x86-64 and AArch64"
#endif
}

Isa chosen_isa() {
  const std::vector<Isa> isas = supported_isas();
  const char* wanted = std::getenv("KINTILE_ISA");
  if (!wanted || *wanted == '\0') return isas.back();
  for (const Isa isa : isas) {
    if (lowercase(wanted) == to_string(isa)) return isa;
  }
  fail<ValueError>("KINTILE_ISA is '{}', but this processor runs only {}", wanted,
                   join_as(isas, [](Isa isa) { return to_string(isa); }));
}

const std::map<std::string, Isa> kTargets{{"x86-64", Isa::Avx2},
                                          {"avx512", Isa::Avx512},
                                          {"aarch64", Isa::Neon},
                                          {"riscv64", Isa::RiscV}};

}  // namespace

Cpu describe_cpu(Isa isa) {
  switch (isa) {
    case Isa::Sse2: return {isa, 4, 16};
    case Isa::Avx2: return {isa, 8, 16};
    case Isa::Avx512: return {isa, 16, 32};
    case Isa::Neon:
    case Isa::RiscV: break;
  }
  return {isa, 4, 32};
}

Cpu cpu_for_target(const std::string& target) {
  const auto found = kTargets.find(lowercase(target));
  if (found != kTargets.end()) return describe_cpu(found->second);
  fail<ValueError>("unknown target '{}'; the targets are {}", target,
                   join_as(kTargets, [](const auto& entry) { return entry.first; }));
}

std::string target_name(const Cpu& cpu) {
  for (const auto& [name, isa] : kTargets) {
    if (isa == cpu.isa) return name;
  }
  return std::string(to_string(cpu.isa));
}

const Cpu& host_cpu() {
  static const Cpu cpu = describe_cpu(chosen_isa());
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

std::string_view to_string(Isa isa) {
  constexpr std::array kNames{"sse2", "avx2", "avx512", "neon", "riscv"};
  return kNames.at(static_cast<size_t>(isa));
}

}  // namespace kintile
