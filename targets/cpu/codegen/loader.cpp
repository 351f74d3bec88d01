// Loads the generator when a block kernel is first compiled. Until then, nothing needs Halide.
#include <dlfcn.h>
#include <kintile/errors.h>

#include <filesystem>

#include "support/text.h"
#include "targets/cpu/codegen/generator.h"

namespace kintile::cpu {
namespace {

std::string& halide_path() {
  static std::string path;
  return path;
}

void* open_library(const std::string& path) {
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (!library) {
    fail<RunError>(
        "kernels for the CPU need Halide's library (pip install halide=={}), and Kintile's "
        "generator: {}",
        KINTILE_HALIDE_VERSION, dlerror());
  }
  return library;
}

const Generator& load_generator() {
  if (!halide_path().empty()) open_library(halide_path());
  Dl_info own{};
  dladdr(reinterpret_cast<void*>(&load_generator), &own);
  void* library =
      open_library(std::filesystem::path(own.dli_fname).replace_filename("libkintile_codegen.so"));
  return *static_cast<const Generator*>(dlsym(library, kGeneratorSymbol));
}

const Generator& generator() {
  static const Generator& loaded = load_generator();
  return loaded;
}

}  // namespace

void set_halide_path(std::string path) { halide_path() = std::move(path); }

bool write_object(const KernelSpec& spec, const Cpu& cpu, const std::string& path) {
  return generator().write_object(spec, cpu, path);
}

void write_listings(const KernelSpec& spec, const Cpu& cpu, const std::string& stem) {
  generator().write_listings(spec, cpu, stem);
}

KernelFunction compile_in_memory(const KernelSpec& spec, Cpu cpu) {
  return generator().compile_in_memory(spec, cpu);
}

std::string backend_version(const Cpu& cpu) {
  return fmt::format("Halide {} {} {}", KINTILE_HALIDE_VERSION, to_string(cpu), cpu.lanes);
}

}  // namespace kintile::cpu
