// Vector versions of f32 functions. Halide's own are scalar, or undefined at infinity and NaN.
// docs/language.md gives their error bounds.
#pragma once

#include "targets/cpu/codegen/body.h"

namespace kintile::cpu::ir {

Value vector_exp(Body& body, const Value& x, bool has_fma, bool never_positive = false);
Value vector_log(Body& body, const Value& x);
/// `scale * log2(x)`. Like the power, it is worked out in f64, so an exact result comes out
/// exactly.
Value vector_scaled_log2(Body& body, const Value& x, double scale);
Value vector_pow(Body& body, const Value& x, const Value& y);
/// Python's `%` and `//`, from the exact remainder.
Value vector_mod(Body& body, const Value& a, const Value& b);
Value vector_floordiv(Body& body, const Value& a, const Value& b);
Value vector_tanh(Body& body, const Value& x, bool has_fma);
Value vector_erf(Body& body, const Value& x, bool has_fma);

Value negated(Body& body, const Value& x);
Value magnitude(Body& body, const Value& x);

/// The largest or the smallest, and NaN if any is. It is quickest when `total` carries a chain.
Value extreme(Body& body, bool larger, const Value& total, const std::vector<Value>& others);
/// The larger or the smaller, but `total` if either is NaN.
Value extreme_of_numbers(Body& body, bool larger, const Value& total, const Value& x);
/// NaN if a lane of `vector` is, or else `scalar`.
Value nan_if_any(Body& body, const Value& scalar, const Value& vector);

/// To the nearest bf16, in the low half of each 32-bit lane. A NaN stays a NaN.
Value bf16_bits(Body& body, const Value& x);

}  // namespace kintile::cpu::ir
