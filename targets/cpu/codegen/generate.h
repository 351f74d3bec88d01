// Compiles a KernelSpec through Halide and LLVM. This header is free of both.
#pragma once

#include "machine/cpu.h"
#include "targets/cpu/codegen/kernel_spec.h"

namespace kintile::cpu {

/// The words are those of KernelWord.
using KernelFunction = int (*)(const int64_t* words);
inline constexpr const char* kKernelSymbol = "kintile_block";

/// Returns true if it had to write assembly instead.
bool write_object(const KernelSpec& spec, const Cpu& cpu, const std::string& path);
/// Writes STEM.ll and STEM.s. The kernel's symbol is the last part of the stem.
void write_listings(const KernelSpec& spec, const Cpu& cpu, const std::string& stem);

/// For where there is no linker. The code stays for the life of the process.
KernelFunction compile_in_memory(const KernelSpec& spec, Cpu cpu);

/// Halide's version and target, for cache keys.
std::string backend_version(const Cpu& cpu);

}  // namespace kintile::cpu
