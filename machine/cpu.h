// The processor that block kernels are compiled for.
#pragma once

#include <cstdint>
#include <string>

namespace kintile {

enum class Isa : uint8_t { Sse2, Avx2, Avx512, Neon, RiscV };

/// Instructions that multiply narrow elements, and add a few neighbouring products into each lane.
/// Each level has those of the one before. `Tiles` is Intel's AMX.
enum class Dots : uint8_t { None, Int8, Bf16, Tiles };

struct Cpu {
  Isa isa;
  int lanes;  ///< Of f32.
  int registers;
  Dots dots = Dots::None;
};

Cpu describe_cpu(Isa isa, Dots dots = Dots::None);
/// From a name that `emit` takes.
Cpu cpu_for_target(const std::string& target);
std::string target_name(const Cpu& cpu);

/// From CPUID, not from the model number, which overstates on some virtual machines.
/// KINTILE_ISA may name a narrower instruction set.
const Cpu& host_cpu();

int64_t host_l2_bytes();

/// Timed once, on a chain of additions that each take one cycle.
double host_clock_hz();

std::string_view to_string(Isa isa);
/// As KINTILE_ISA names it.
std::string_view to_string(const Cpu& cpu);

}  // namespace kintile
