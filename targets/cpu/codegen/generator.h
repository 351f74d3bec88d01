// What the core and the generator's library, the only one that links Halide, know of each other.
#pragma once

#include "targets/cpu/codegen/generate.h"

namespace kintile::cpu {

/// The functions behind those of generate.h.
struct Generator {
  decltype(&cpu::write_object) write_object;
  decltype(&cpu::write_listings) write_listings;
  decltype(&cpu::compile_in_memory) compile_in_memory;
};

/// The library's one entry, a Generator.
inline constexpr const char* kGeneratorSymbol = "kintile_generator";

/// For a Halide that no run path leads to. It is loaded from there when it is first needed.
void set_halide_path(std::string path);

}  // namespace kintile::cpu
