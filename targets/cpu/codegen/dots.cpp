#include "targets/cpu/codegen/dots.h"

#include <regex>

namespace kintile::cpu::ir {
namespace {

namespace hi = Halide::Internal;

Value instruction(const Value& sum, Halide::Type a_element, const Value& a, Halide::Type b_element,
                  const Value& b) {
  const auto elements = [](Halide::Type element, const Value& words) {
    return hi::Reinterpret::make(element.with_lanes(words.type().lanes() * 32 / element.bits()),
                                 words);
  };
  return hi::Call::make(sum.type(), "dot_product",
                        {sum, elements(a_element, a), elements(b_element, b)},
                        hi::Call::PureExtern);
}

/// The side that does not vary along n comes first.
std::pair<int, int> ordered_sides(const KernelSpec& spec) {
  const int first = spec.operands[spec.side(0)].varies[kN] ? 1 : 0;
  return {spec.side(first), spec.side(1 - first)};
}

Value top_bits(int lanes) { return hi::make_const(Halide::UInt(32, lanes), uint64_t{0x80808080}); }

/// `b` is taken to have the sign that the instruction wants beside that of `a`.
Value add_bytes(const KernelContext& kernel, const Value& sum, const Value& a, const Value& b) {
  const Halide::Type own =
      Arithmetic::memory_type(kernel.spec.operands[ordered_sides(kernel.spec).first].type);
  if (kernel.cpu.isa == Isa::Neon) return instruction(sum, own, a, own, b);
  return instruction(sum, Halide::UInt(8), own.is_int() ? b : a, Halide::Int(8),
                     own.is_int() ? a : b);
}

Value add_bf16(Body& body, const KernelContext& kernel, const Value& sum, const Value& a,
               const Value& b) {
  const Halide::Type f32 = Halide::Float(32);
  if (kernel.cpu.dots < Dots::Bf16) {
    const auto low = [&](const Value& words) { return bits_as(f32, words << 16); };
    const auto high = [&](const Value& words) { return bits_as(f32, words >> 16 << 16); };
    return body.fused(high(a), high(b), body.fused(low(a), low(b), sum));
  }
  if (kernel.cpu.isa != Isa::Neon)
    return instruction(sum, Halide::BFloat(16), a, Halide::BFloat(16), b);
  return bits_as(f32,
                 instruction(bits_as(Halide::Int(32), sum), Halide::Int(8), a, Halide::Int(8), b));
}

}  // namespace

bool has_stand_ins(const KernelSpec& spec, const Cpu& cpu) {
  return cpu.isa == Isa::Neon && cpu.dots == Dots::Bf16 && spec.group == 2;
}

std::string with_bf16_dots(const std::string& listing) {
  const std::array<std::pair<const char*, const char*>, 5> changes{
      {{R"(\bsdot(\s+v\d+\.4s, v\d+)\.16b(, v\d+)\.16b)", "bfdot$1.8h$2.8h"},
       {R"(\bsdot(\s+v\d+\.4s, v\d+)\.16b(, v\d+)\.4b)", "bfdot$1.8h$2.2h"},
       {R"(declare <4 x i32> @llvm\.aarch64\.neon\.sdot.*)",
        "declare <4 x float> @llvm.aarch64.neon.bfdot.v4f32.v8bf16(<4 x float>, <8 x bfloat>, "
        "<8 x bfloat>)\n"
        "define internal <4 x i32> @bfdot(<4 x i32> %s, <16 x i8> %a, <16 x i8> %b) alwaysinline "
        "\"target-features\"=\"+bf16\" {\n"
        "  %sum = bitcast <4 x i32> %s to <4 x float>\n"
        "  %x = bitcast <16 x i8> %a to <8 x bfloat>\n"
        "  %y = bitcast <16 x i8> %b to <8 x bfloat>\n"
        "  %new = call <4 x float> @llvm.aarch64.neon.bfdot.v4f32.v8bf16(<4 x float> %sum, "
        "<8 x bfloat> %x, <8 x bfloat> %y)\n"
        "  %bits = bitcast <4 x float> %new to <4 x i32>\n"
        "  ret <4 x i32> %bits\n}"},
       {R"(\+dotprod)", "+dotprod,+bf16"},
       {R"(@llvm\.aarch64\.neon\.sdot\.v4i32\.v16i8)", "@bfdot"}}};
  std::string text = listing;
  for (const auto& [pattern, replacement] : changes)
    text = std::regex_replace(text, std::regex(pattern), replacement);
  return text;
}

bool has_excess(const KernelContext& kernel) {
  const KernelSpec& spec = kernel.spec;
  if (!spec.uses_dot_products() || spec.group == 2) return false;
  const bool are_alike = spec.operands[spec.side(0)].type == spec.operands[spec.side(1)].type;
  return are_alike != (kernel.cpu.isa == Isa::Neon);
}

Value add_dot_product(Body& body, const KernelContext& kernel, const Value& sum, const Site& site) {
  const auto [first, second] = ordered_sides(kernel.spec);
  const Value a = kernel.operands.read_words(body, first, site);
  const Value b = kernel.operands.read_words(body, second, site);
  if (kernel.spec.group == 2) return add_bf16(body, kernel, sum, a, b);
  return add_bytes(kernel, sum, a, has_excess(kernel) ? b ^ top_bits(site.lanes) : b);
}

Value add_excess(Body& body, const KernelContext& kernel, const Value& sum, const Site& site) {
  const Value a = kernel.operands.read_words(body, ordered_sides(kernel.spec).first, site);
  return add_bytes(kernel, sum, a, top_bits(site.lanes));
}

}  // namespace kintile::cpu::ir
