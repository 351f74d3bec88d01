#include "targets/cpu/codegen/vector_math.h"

#include <limits>
#include <numbers>
#include <span>

namespace kintile::cpu::ir {
namespace {

using Halide::select;
using Halide::Internal::VectorReduce;

constexpr double kInf = std::numeric_limits<double>::infinity();
constexpr uint32_t kSignBit = 0x80000000;

Value like(const Value& shape, double value) {
  return Halide::Internal::make_const(shape.type(), value);
}
Value widened(const Value& x) { return float_cast(Halide::Float(64), x); }
Value narrowed(const Value& x) { return float_cast(Halide::Float(32), x); }
Value word(const Value& shape, uint32_t value) { return splat(Value(value), shape.type().lanes()); }
Value to_bits(const Value& x) { return bits_as(Halide::UInt(32), x); }
Value from_bits(const Value& bits) { return bits_as(Halide::Float(32), bits); }
Value unordered(const Value& x) { return x != x; }  // NOLINT(misc-redundant-expression)

Value in_any_lane(const Value& holds) {
  return holds.type().is_scalar() ? holds : VectorReduce::make(VectorReduce::Or, holds, 1);
}

/// All bits set are a NaN.
Value or_nan(Body& body, const Value& x, const Value& is_nan) {
  return body.let(from_bits(to_bits(x) | select(is_nan, word(x, ~0U), word(x, 0))));
}

/// The coefficients are minimax fits or series, lowest power first.
Value polynomial(Body& body, const Value& x, std::initializer_list<double> coefficients) {
  auto next = std::rbegin(coefficients);
  Value total = like(x, *next);
  while (++next != std::rend(coefficients)) total = body.fused(total, x, like(x, *next));
  return total;
}

/// NaN passes through.
Value at_most(Body& body, const Value& x, float limit) {
  return body.let(select(like(x, limit) < x, like(x, limit), x));
}
Value at_least(Body& body, const Value& x, float limit) {
  return body.let(select(x < like(x, limit), like(x, limit), x));
}

/// `x - n * scale * ln 2`, for a whole `n` and a `scale` that is a power of two.
Value less_ln2s(Body& body, const Value& x, const Value& n, float scale, bool has_fma) {
  constexpr float kHigh = 0.693359375F;  // Short enough that n times it is exact.
  constexpr auto kLow = static_cast<float>(std::numbers::ln2 - kHigh);
  return has_fma ? body.fused(n, like(x, -scale * std::numbers::ln2_v<float>), x)
                 : body.let(x - n * (scale * kHigh) - n * (scale * kLow));
}

/// An odd function, from its value at the magnitude of `x`.
Value with_sign_of(Body& body, const Value& x, const Value& of_magnitude) {
  return body.let(from_bits(to_bits(of_magnitude) | (to_bits(x) & word(x, kSignBit))));
}

/// A positive finite number as `mantissa * 2^power`, with the mantissa within root 2 of one.
struct Binade {
  Value mantissa;
  Value power;
};

Binade binade_of(Body& body, const Value& x) {
  constexpr uint32_t kRootHalfBits = 0x3f3504f3;
  const Value is_tiny = body.let(x < like(x, std::numeric_limits<float>::min()));
  const Value bits = body.let(to_bits(select(is_tiny, x * 0x1p23F, x)) - word(x, kRootHalfBits));
  return {body.let(from_bits((bits & word(x, 0x7fffff)) + word(x, kRootHalfBits))),
          body.let(cast_to(Halide::Float(32), bits_as(Halide::Int(32), bits) >> 23) -
                   select(is_tiny, like(x, 23), like(x, 0)))};
}

/// A logarithm of any `x`, from its value where `x` is positive and finite.
Value with_log_limits(Body& body, const Value& x, const Value& finite) {
  const Value special =
      select(x == like(x, 0), like(x, -kInf),
             select(x < like(x, 0), like(x, std::numeric_limits<float>::quiet_NaN()), x));
  return body.let(select(like(x, 0) < x && x < like(x, kInf), finite, special));
}

/// In f64, to 12 digits. It is finite for any `x`, and right for a positive finite one.
Value wide_log2(Body& body, const Value& x) {
  const auto [mantissa, power] = binade_of(body, x);
  const Value wide = body.let(widened(mantissa));
  const Value s = body.let((wide - like(wide, 1)) / (wide + like(wide, 1)));
  const Value series = polynomial(body, body.let(s * s),
                                  {2, 2.0 / 3, 2.0 / 5, 2.0 / 7, 2.0 / 9, 2.0 / 11, 2.0 / 13});
  return body.fused(body.let(s * series), like(s, std::numbers::log2e), body.let(widened(power)));
}

/// In f64, to 11 digits, for `t` within a thousand of zero.
Value wide_exp2(Body& body, const Value& t) {
  // Adding this leaves round(t) + 1023, the exponent field of 2^round(t), in the low bits.
  const Value rounder = like(t, 0x1.8p52 + 1023);
  const Value shifted = body.let(t + rounder);
  const Value r = body.let((t - (shifted - rounder)) * like(t, std::numbers::ln2));
  const Value series = polynomial(body, r,
                                  {1, 1, 1.0 / 2, 1.0 / 6, 1.0 / 24, 1.0 / 120, 1.0 / 720,
                                   1.0 / 5040, 1.0 / 40320, 1.0 / 362880});
  return body.let(series * bits_as(Halide::Float(64), bits_as(Halide::UInt(64), shifted) << 52));
}

/// C's `fmod`, and whether Python's remainder is that plus the divisor.
std::pair<Value, Value> exact_remainder(Body& body, const Value& a, const Value& b) {
  using Halide::Internal::Call;
  // Below this, the quotient's whole part and its product with `b` are exact in f64.
  constexpr double kLargestQuotient = 0x1p28;
  const Value ratio = body.let(widened(a) / widened(b));
  const Value whole = body.let(builtin("trunc_f64", ratio));
  const Value quick = body.let(select(magnitude(body, a) < magnitude(body, b), a,
                                      narrowed(widened(a) - whole * widened(b))));
  const Value is_large = body.let(like(a, kLargestQuotient) < magnitude(body, narrowed(ratio)));
  const Value slow = Call::make(a.type(), "fmodf", {a, b}, Call::PureExtern);
  const Value rest = body.let(Call::make(
      a.type(), Call::if_then_else, {in_any_lane(is_large), slow, quick}, Call::PureIntrinsic));
  return {rest, body.let(rest != like(a, 0) && (rest < like(a, 0)) != (b < like(a, 0)))};
}

}  // namespace

Value negated(Body& body, const Value& x) {
  return body.let(from_bits(to_bits(x) ^ word(x, kSignBit)));
}

Value magnitude(Body& body, const Value& x) {
  return body.let(from_bits(to_bits(x) & word(x, ~kSignBit)));
}

Value extreme_of_numbers(Body& body, bool larger, const Value& total, const Value& x) {
  return body.let(select(larger ? total < x : x < total, x, total));
}

Value extreme(Body& body, bool larger, const Value& total, const std::vector<Value>& others) {
  Value best = others[0];
  Value has_nan = unordered(best);
  for (const Value& other : std::span(others).subspan(1)) {
    best = extreme_of_numbers(body, larger, best, other);
    has_nan = has_nan || unordered(other);
  }
  return or_nan(body, extreme_of_numbers(body, larger, total, best), has_nan);
}

Value nan_if_any(Body& body, const Value& scalar, const Value& vector) {
  return or_nan(body, scalar, in_any_lane(unordered(vector)));
}

Value bf16_bits(Body& body, const Value& x) {
  const Value bits = body.let(to_bits(x));
  const Value rounded = bits + word(x, 0x7fff) + ((bits >> word(x, 16)) & word(x, 1));
  return body.let(select(unordered(x), word(x, 0x7fc00000), rounded) >> word(x, 16));
}

Value vector_exp(Body& body, const Value& x, bool has_fma, bool never_positive) {
  // Adding this leaves round(x / ln 2) + 126 in the low bits: the exponent field of 2^(n - 1). One
  // less than n keeps the field finite up to the largest float, and it is zero where e^x is tiny.
  constexpr float kRounder = 0x1.8p23F + 126;
  const Value raised = at_least(body, x, -87.3F);
  const Value clamped = never_positive ? raised : at_most(body, raised, 89.4F);
  const Value shifted =
      body.fused(clamped, like(x, std::numbers::log2e_v<float>), like(x, kRounder));
  const Value r = less_ln2s(body, clamped, body.let(shifted - like(x, kRounder)), 1, has_fma);
  const Value twice =
      polynomial(body, r, {2, 2, 0.999984636F, 0.33334229F, 0.0837802268F, 0.0166250501F});
  return body.let(twice * from_bits(to_bits(shifted) << word(x, 23)));
}

Value vector_log(Body& body, const Value& x) {
  const auto [mantissa, power] = binade_of(body, x);
  // log m = 2 atanh s, and |s| < 0.172.
  const Value s = body.let((mantissa - 1.0F) / (mantissa + 1.0F));
  const Value series =
      polynomial(body, body.let(s * s), {2, 2.0F / 3, 2.0F / 5, 2.0F / 7, 2.0F / 9});
  return with_log_limits(
      body, x, body.fused(power, like(x, std::numbers::ln2_v<float>), body.let(s * series)));
}

Value vector_scaled_log2(Body& body, const Value& x, double scale) {
  const Value wide = wide_log2(body, x);
  return with_log_limits(body, x, body.let(narrowed(wide * like(wide, scale))));
}

Value vector_pow(Body& body, const Value& x, const Value& y) {
  constexpr float kPastF32 = 200;
  constexpr float kHuge = 1e30F;
  const Value size = magnitude(body, x);
  const Value zero = like(x, 0);
  const Value one = like(x, 1);
  // A finite stand-in for an infinite exponent makes 1 to that power come out as 1.
  const Value exponent =
      body.let(select(unordered(y), zero, at_most(body, at_least(body, y, -kHuge), kHuge)));
  const Value t = body.let(widened(exponent) * wide_log2(body, size));
  const Value usual =
      body.let(narrowed(wide_exp2(body, at_most(body, at_least(body, t, -kPastF32), kPastF32))));
  const Value is_limit = body.let(size == zero || size == like(x, kInf));
  const Value positive =
      body.let(select(is_limit, select((size == zero) == (y < zero), like(x, kInf), zero), usual));

  const Value is_whole = body.let(builtin("floor_f32", y) == y);
  const Value half = body.let(y * 0.5F);
  const Value is_odd = body.let(is_whole && builtin("floor_f32", half) != half);
  const Value power = with_sign_of(body, body.let(select(is_odd, x, one)), positive);
  const Value has_no_value = unordered(x) || unordered(y) || (x < zero && !is_limit && !is_whole);
  return body.let(select(x == one || y == zero, one, or_nan(body, power, has_no_value)));
}

Value vector_mod(Body& body, const Value& a, const Value& b) {
  const auto [rest, wraps] = exact_remainder(body, a, b);
  return with_sign_of(body, b, magnitude(body, body.let(select(wraps, rest + b, rest))));
}

Value vector_floordiv(Body& body, const Value& a, const Value& b) {
  const auto [rest, wraps] = exact_remainder(body, a, b);
  // These are NumPy's and PyTorch's steps, so quotients past 2^24 round as theirs do.
  const Value near = body.let((a - rest) / b - select(wraps, like(a, 1), like(a, 0)));
  const Value below = body.let(builtin("floor_f32", near));
  const Value whole = body.let(select(like(a, 0.5) < near - below, below + 1.0F, below));
  const Value ratio = body.let(a / b);
  return body.let(
      select(b == like(a, 0), ratio, with_sign_of(body, ratio, magnitude(body, whole))));
}

Value vector_tanh(Body& body, const Value& x, bool has_fma) {
  // tanh a = g / (g + 2) with g = e^2a - 1, which is found without a subtraction near zero.
  constexpr float kRounder = 0x1.8p23F + 127;
  const Value a = at_most(body, magnitude(body, x), 10);
  const Value shifted = body.fused(a, like(x, 2 * std::numbers::log2e_v<float>), like(x, kRounder));
  const Value r = less_ln2s(body, a, body.let(shifted - like(x, kRounder)), 0.5F, has_fma);
  const Value small = body.let(
      r * polynomial(body, r,
                     {2, 1.99999993F, 1.33332345F, 0.666675229F, 0.267730574F, 0.0888480652F}));
  const Value power = body.let(from_bits(to_bits(shifted) << word(x, 23)));
  const Value grown = body.fused(power, small, body.let(power - 1.0F));
  return with_sign_of(body, x, body.let(grown / (grown + 2.0F)));
}

Value vector_erf(Body& body, const Value& x, bool has_fma) {
  const Value a = at_most(body, magnitude(body, x), 4);
  const Value near = polynomial(
      body, body.let(a * a),
      {1.12837916F, -0.376125505F, 0.112824555F, -0.0267914677F, 0.00503218731F, -0.000620328329F});
  const Value log_of_rest = polynomial(body, a,
                                       {-0.000686498133F, -1.1255003F, -0.641085308F, -0.100311272F,
                                        0.0204005454F, -0.00256936365F, 0.000146686924F});
  const Value rest = vector_exp(body, log_of_rest, has_fma);
  return with_sign_of(body, x, body.let(select(a < like(x, 0.875F), a * near, 1.0F - rest)));
}

}  // namespace kintile::cpu::ir
