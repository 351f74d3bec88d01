#include "targets/cpu/codegen/legalize.h"

namespace kintile::cpu::ir {
namespace {

namespace hi = Halide::Internal;
using Halide::select;

/// For RISC-V, Halide 21 writes a vector's `!` as a call of an intrinsic that LLVM does not have.
class WithoutNot : public hi::IRMutator {
  using IRMutator::visit;

  Value visit(const hi::Not* op) override {
    return hi::EQ::make(mutate(op->a), hi::const_false(op->type.lanes()));
  }
};

/// Converts f16 on its bits. Kernels only ever load and store that type.
class WithoutHalves : public hi::IRMutator {
  using IRMutator::visit;

  static bool is_half(Halide::Type type) { return type.element_of() == Halide::Float(16); }

  /// `formula(bits, word)`, where `word(n)` is a constant like the 32 bits of `value`.
  template <typename Formula>
  static Value on_bits(const Value& value, Formula formula) {
    const std::string name = hi::unique_name("half");
    const auto word = [&](uint32_t bits) { return hi::make_const(value.type(), uint64_t{bits}); };
    return hi::Let::make(name, value, formula(hi::Variable::make(value.type(), name), word));
  }

  Value visit(const hi::Cast* op) override {
    const auto* stored = op->value.as<hi::Reinterpret>();
    if (!stored || !is_half(stored->type)) return IRMutator::visit(op);
    const auto widen = [&](const Value& bits, auto word) {
      const Value size = bits & word(0x7fff);
      const Value tiny = cast_to(Halide::Float(32), bits_as(Halide::Int(32), size)) *
                         splat(0x1p-24F, op->type.lanes());
      const Value rebias = select(size < word(0x7c00), word(0x38000000), word(0x70000000));
      return select(size < word(0x400), bits_as(Halide::UInt(32), tiny),
                    (size << word(13)) + rebias) |
             (bits & word(0x8000)) << word(16);
    };
    return bits_as(Halide::Float(32),
                   on_bits(cast_to(Halide::UInt(32), mutate(stored->value)), widen));
  }

  Value visit(const hi::Reinterpret* op) override {
    const auto* cast = op->value.as<hi::Cast>();
    if (!cast || !is_half(cast->type)) return IRMutator::visit(op);
    const auto narrow = [&](const Value& bits, auto word) {
      const Value size = bits & word(0x7fffffff);
      // Adding a half leaves a subnormal's bits at the end of the sum's, rounded to even.
      const Value sum =
          hi::strictify_float(bits_as(Halide::Float(32), size) + splat(0.5F, op->type.lanes()));
      const Value tiny = bits_as(Halide::UInt(32), sum) - word(0x3f000000);
      const Value normal =
          (size - word(0x38000000 - 0xfff) + (size >> word(13) & word(1))) >> word(13);
      const Value huge = select(word(0x7f800000) < size, word(0x7e00), word(0x7c00));
      return select(size < word(0x38800000), tiny, select(size < word(0x47800000), normal, huge)) |
             (bits >> word(16) & word(0x8000));
    };
    return cast_to(Halide::UInt(16),
                   on_bits(bits_as(Halide::UInt(32), mutate(cast->value)), narrow));
  }
};

}  // namespace

Stmt legalize(const Stmt& code, Isa isa) {
  const Stmt converted =
      isa == Isa::Avx2 || isa == Isa::Avx512 ? code : WithoutHalves().mutate(code);
  return isa == Isa::RiscV ? WithoutNot().mutate(converted) : converted;
}

}  // namespace kintile::cpu::ir
