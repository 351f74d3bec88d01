// The entry of the generator's library; see generator.h.
#include <kintile/errors.h>

#include <regex>

#include "support/files.h"
#include "support/text.h"
#include "targets/cpu/codegen/dots.h"
#include "targets/cpu/codegen/generator.h"
#include "targets/cpu/codegen/legalize.h"
#include "targets/cpu/codegen/loops.h"
#include "targets/cpu/codegen/tile_instructions.h"

namespace kintile::cpu {
namespace {

using Halide::Target;
using Form = KernelSpec::Form;

bool uses_tiles(const KernelSpec& spec) { return spec.in_tiles && spec.uses_dot_products(); }

Target target_of(const KernelSpec& spec, const Cpu& cpu) {
  Target target(Target::Linux, Target::X86, 64, {Target::NoAsserts, Target::NoRuntime});
  if (cpu.isa == Isa::Neon) target.arch = Target::ARM;
  if (cpu.isa == Isa::RiscV) {
    target.arch = Target::RISCV;
    target.set_feature(Target::RVV);
    target.vector_bits = 32 * cpu.lanes;
  }
  if (cpu.isa == Isa::Avx2 || cpu.isa == Isa::Avx512)
    target.set_features({Target::SSE41, Target::AVX, Target::AVX2, Target::FMA, Target::F16C});
  if (cpu.isa == Isa::Avx512) target.set_features({Target::AVX512, Target::AVX512_Skylake});
  if (spec.uses_dot_products()) {
    target.set_feature(cpu.isa == Isa::Neon      ? Target::ARMDotProd
                       : cpu.dots == Dots::Tiles ? Target::AVX512_SapphireRapids
                                                 : Target::AVX512_Zen4);
  }
  return target;
}

int lanes_of(const KernelSpec& spec, const Cpu& cpu) {
  const bool scatters = (spec.form == Form::Map || spec.form == Form::Scan) &&
                        spec.operands[0].step == KernelSpec::Operand::Step::Strided;
  return scatters || (spec.form == Form::Scan && !spec.operands[0].varies[kN]) ? 1 : cpu.lanes;
}

Halide::Module make_module(const KernelSpec& spec, const Cpu& cpu, const Target& target,
                           const std::string& symbol = kKernelSymbol) {
  int names = 0;
  ir::Body body(names);
  const ir::Operands operands(body, spec, cpu.isa != Isa::Sse2);
  const ir::KernelContext kernel{spec, operands, lanes_of(spec, cpu), cpu};
  switch (spec.form) {
    case Form::Map: ir::emit_map(body, kernel); break;
    case Form::Transpose: ir::emit_transpose(body, kernel); break;
    case Form::Across:
      uses_tiles(spec) ? ir::emit_tiles(body, kernel) : ir::emit_across(body, kernel);
      break;
    case Form::Scan: ir::emit_scan(body, kernel); break;
    case Form::Along: ir::emit_along(body, kernel); break;
  }
  const std::vector<Halide::Internal::LoweredArgument> parameters{
      {ir::kWords, Halide::Argument::InputScalar, Halide::Handle(), 0, {}}};
  const auto linkage = target.has_feature(Target::JIT) ? Halide::LinkageType::ExternalPlusArgv
                                                       : Halide::LinkageType::External;
  const ir::Stmt code = Halide::Internal::LetStmt::make(
      ir::kHiddenZero, ir::load(Halide::Int(64), ir::kWords, static_cast<int>(kAlwaysZero)),
      body.finish());
  Halide::Module module(symbol, target);
  module.append(Halide::Internal::LoweredFunc(symbol, parameters, ir::legalize(code, cpu.isa),
                                              linkage, Halide::NameMangling::C));
  // Without this, every float operation would assume that there is no NaN or infinity.
  module.set_any_strict_float(true);
  return module;
}

template <typename Action>
auto reporting_failure(Action action) {
  try {
    return action();
  } catch (const Halide::Error& error) {
    fail<RunError>("Halide could not compile a block kernel: {}", error.what());
  }
}

/// Mends what LLVM has written, so that GNU as takes it and makes the right code.
void finish_assembly(const KernelSpec& spec, const Cpu& cpu, const std::string& path) {
  // LLVM lists each extension that RV64GCV implies, and GNU as before 2.43 refuses the newer names.
  if (cpu.isa == Isa::RiscV) {
    write_file(path, std::regex_replace(read_text_file(path), std::regex(R"("rv64i\w+")"),
                                        R"("rv64gcv")"));
  } else if (uses_tiles(spec)) {
    write_file(path, ir::assembly_with_tiles(read_text_file(path)));
  } else if (ir::has_stand_ins(spec, cpu)) {
    write_file(path, "\t.arch armv8.2-a+bf16\n" + ir::with_bf16_dots(read_text_file(path)));
  } else if (cpu.isa == Isa::Neon && spec.uses_dot_products()) {
    write_file(path, "\t.arch armv8.2-a+dotprod\n" + read_text_file(path));
  }
}

/// Halide has no target between Skylake and Zen 4. All that LLVM may use of Zen 4 and Ice Lake
/// lacks is SSE4a, so the assembly is searched for that.
bool borrows_zen4(const KernelSpec& spec, const Cpu& cpu) {
  return cpu.isa == Isa::Avx512 && cpu.dots == Dots::Int8 && spec.uses_dot_products();
}

bool has_sse4a(const std::string& path) {
  const std::string text = read_text_file(path);
  return text.find("\textrq") != std::string::npos || text.find("\tinsertq") != std::string::npos;
}

KernelSpec without_dot_products(KernelSpec spec) {
  spec.group = 1;
  return spec;
}

bool object_file(const KernelSpec& spec, const Cpu& cpu, const std::string& path) {
  const bool is_assembly =
      ir::has_stand_ins(spec, cpu) || borrows_zen4(spec, cpu) || uses_tiles(spec);
  const auto kind = is_assembly ? Halide::OutputFileType::assembly : Halide::OutputFileType::object;
  reporting_failure([&] { make_module(spec, cpu, target_of(spec, cpu)).compile({{kind, path}}); });
  if (borrows_zen4(spec, cpu) && has_sse4a(path))
    return object_file(without_dot_products(spec), cpu, path);
  if (is_assembly) finish_assembly(spec, cpu, path);
  return is_assembly;
}

void listing_files(const KernelSpec& spec, const Cpu& cpu, const std::string& stem) {
  reporting_failure([&] {
    make_module(spec, cpu, target_of(spec, cpu), stem.substr(stem.rfind('/') + 1))
        .compile({{Halide::OutputFileType::llvm_assembly, stem + ".ll"},
                  {Halide::OutputFileType::assembly, stem + ".s"}});
  });
  if (borrows_zen4(spec, cpu)) {
    if (has_sse4a(stem + ".s")) return listing_files(without_dot_products(spec), cpu, stem);
    write_file(stem + ".ll", std::regex_replace(read_text_file(stem + ".ll"), std::regex("znver4"),
                                                "icelake-server"));
  }
  finish_assembly(spec, cpu, stem + ".s");
  if (uses_tiles(spec))
    write_file(stem + ".ll", ir::llvm_ir_with_tiles(read_text_file(stem + ".ll")));
  if (ir::has_stand_ins(spec, cpu))
    write_file(stem + ".ll", ir::with_bf16_dots(read_text_file(stem + ".ll")));
}

KernelFunction jit_function(const KernelSpec& given, Cpu cpu) {
  // Code in memory has no text to search or to mend.
  KernelSpec spec = borrows_zen4(given, cpu) ? without_dot_products(given) : given;
  spec.in_tiles = false;
  if (ir::has_stand_ins(spec, cpu)) cpu.dots = Dots::Int8;
  return reporting_failure([&] {
    const Halide::Module module = make_module(
        spec, cpu,
        target_of(spec, cpu).without_feature(Target::NoRuntime).with_feature(Target::JIT));
    static std::mutex mutex;
    static auto* kept = new std::vector<Halide::Internal::JITModule>;
    const std::scoped_lock lock(mutex);
    return reinterpret_cast<KernelFunction>(
        kept->emplace_back(module, module.functions().front()).main_function());
  });
}

}  // namespace

extern "C" const Generator kintile_generator{object_file, listing_files, jit_function};

}  // namespace kintile::cpu
