#include "targets/cpu/codegen/arithmetic.h"

#include <cmath>
#include <numbers>

#include "targets/cpu/codegen/vector_math.h"

namespace kintile::cpu::ir {
namespace {

using Halide::select;
using Halide::Internal::make_const;
using Halide::Internal::make_zero;

/// Halide's `<=` is "not greater", which holds for NaN.
Value less_equal(const Value& a, const Value& b) {
  return a.type().is_float() ? a < b || a == b : a <= b;
}

/// Adding 2^23 leaves no room for a fraction, and from there on a float has none.
Value vector_round(Body& body, const Value& x) {
  const Value lift = splat(0x1p23F, x.type().lanes());
  const Value size = magnitude(body, x);
  const Value whole = body.let(body.let(size + lift) - lift);
  const Value sign = bits_as(Halide::UInt(32), x) >> 31 << 31;
  return body.let(
      select(size < lift, bits_as(Halide::Float(32), bits_as(Halide::UInt(32), whole) | sign), x));
}

/// As in dsl/scalar.cpp.
Value hash_of(Body& body, const Value& seed, const Value& counter) {
  const Halide::Type word = Halide::UInt(32, seed.type().lanes());
  const auto constant = [&](uint32_t value) { return make_const(word, uint64_t{value}); };
  const auto half = [&](const Value& value, int shift) {
    return body.let(Halide::cast(word, cast_to(Halide::Int(64), value) >> shift));
  };
  const auto mixed = [&](Value bits) {
    for (const auto& [shift, factor] : kHashSteps) {
      bits = body.let(bits);
      bits = (bits ^ (bits >> constant(shift))) * constant(factor);
    }
    return body.let(bits);
  };
  const Value key = mixed(half(seed, 0) + constant(1));
  const Value other = mixed(key + half(seed, 32)) + half(counter, 32);
  return mixed(mixed(half(counter, 0) ^ key) + other) >> constant(32 - kHashBits);
}

Value saturated(Body& body, const Value& x, Halide::Type target) {
  const int lanes = x.type().lanes();
  if (target.bits() == 8) {
    const Value low = splat(target.is_int() ? -128.0F : 0.0F, lanes);
    const Value high = splat(target.is_int() ? 127.0F : 255.0F, lanes);
    const Value clamped = body.let(select(high < x, high, select(low < x, x, low)));
    return cast_to(Halide::Int(32), body.let(select(x == x, clamped, make_zero(x.type()))));
  }
  const Value limit = splat(target.bits() == 32 ? 0x1p31F : 0x1p63F, lanes);
  const Value inside = body.let(magnitude(body, x) < limit);
  const Value truncated = cast_to(target, body.let(select(inside, x, make_zero(x.type()))));
  return body.let(
      select(less_equal(limit, x), splat(target.max(), lanes),
             select(less_equal(x, negated(body, limit)), splat(target.min(), lanes), truncated)));
}

/// As in dsl/scalar.cpp.
Value reordered(Body& body, const Value& bits) {
  return body.let(bits ^ ((bits >> 31) & make_const(bits.type(), INT32_MAX)));
}

/// The bits of the f16 that has the same value, or for F8E4M3 a 256th of it.
Value byte_as_half(Body& body, const Value& stored, DType type) {
  const Value bits = body.let(cast_to(Halide::UInt(16), stored));
  if (type == DType::F8E5M2) return bits << 8;
  const Value code = body.let(bits & kByteNan);
  return select(code == kByteNan, make_const(bits.type(), 0x7e00), code << 7) | (bits & 0x80) << 8;
}

Value byte_float_bits(Body& body, const Value& value, DType type) {
  const ByteFloat format = byte_float(type);
  const int dropped = 23 - format.fraction_bits;
  const Value bits = body.let(bits_as(Halide::Int(32), value));
  const Value size = body.let(bits & INT32_MAX);
  const Value finite = body.let(Halide::min(size, 0x7f000000));
  // Adding this leaves a subnormal's bits at the end of the sum's, rounded to even.
  const Value lift = splat(std::ldexp(1.0F, dropped + 1 - format.bias), value.type().lanes());
  const Value tiny = bits_as(Halide::Int(32), body.let(bits_as(Halide::Float(32), finite) + lift)) -
                     bits_as(Halide::Int(32), lift);
  const Value normal = (finite - ((127 - format.bias) << 23) + ((1 << (dropped - 1)) - 1) +
                        (finite >> dropped & 1)) >>
                       dropped;
  const Value code =
      select(finite < (128 - format.bias) << 23, tiny, Halide::min(normal, int{format.overflow}));
  return select(0x7f800000 < size, make_const(bits.type(), int{kByteNan}), code) |
         (bits >> 24 & 0x80);
}

}  // namespace

Halide::Type Arithmetic::value_type(DType type) const {
  if (type == DType::Bool) return Halide::Bool();
  return is_float(type) ? Halide::Float(32) : integer_;
}

Halide::Type Arithmetic::memory_type(DType type) {
  if (type == DType::F32) return Halide::Float(32);
  const auto bits = static_cast<int>(8 * element_bytes(type));
  return bits <= 16 && type != DType::Int8 ? Halide::UInt(bits) : Halide::Int(bits);
}

Value Arithmetic::constant(Scalar value, DType type, int lanes) const {
  if (is_float(type)) return splat(static_cast<float>(value.real), lanes);
  return make_const(value_type(type).with_lanes(lanes), value.integer);
}

Value Arithmetic::from_memory(Body& body, const Value& stored, DType type) const {
  switch (type) {
    case DType::BF16:
      return body.let(bits_as(Halide::Float(32), cast_to(Halide::UInt(32), stored) << 16));
    case DType::F16:
      return body.let(float_cast(Halide::Float(32), bits_as(Halide::Float(16), stored)));
    case DType::F8E4M3:
      return body.let(from_memory(body, byte_as_half(body, stored, type), DType::F16) * 256.0F);
    case DType::F8E5M2: return from_memory(body, byte_as_half(body, stored, type), DType::F16);
    case DType::Bool: return body.let(stored != make_zero(stored.type()));
    case DType::F32:
    case DType::F64:
    case DType::Int8:
    case DType::UInt8:
    case DType::Int32:
    case DType::Int64: break;
  }
  return body.let(cast_to(value_type(type), stored));
}

Value Arithmetic::to_memory(Body& body, const Value& value, DType type) {
  if (type == DType::F16)
    return body.let(bits_as(Halide::UInt(16), float_cast(Halide::Float(16), value)));
  if (is_float(type) && element_bytes(type) == 1)
    return body.let(cast_to(memory_type(type), byte_float_bits(body, value, type)));
  return body.let(cast_to(memory_type(type), type == DType::BF16 ? bf16_bits(body, value) : value));
}

Value Arithmetic::convert(Body& body, const Value& value, DType to) const {
  if (to == DType::Bool) return body.let(value != make_zero(value.type()));
  if (!is_float(to)) {
    const Halide::Type target = to == DType::Int64 ? integer_ : memory_type(to);
    return body.let(cast_to(integer_, value.type().is_float() ? saturated(body, value, target)
                                                              : cast_to(target, value)));
  }
  const Value real = body.let(cast_to(Halide::Float(32), value));
  return from_memory(body, to_memory(body, real, to), to);
}

Value Arithmetic::apply(Body& body, Op op, DType type, const std::vector<Value>& operands) const {
  const Value& a = operands.front();
  const Value& b = operands.back();
  switch (op) {
    case Op::Cast: return convert(body, a, type);
    case Op::Select: return body.let(select(a, operands[1], b));
    case Op::Less: return body.let(a < b);
    case Op::LessEqual: return body.let(less_equal(a, b));
    case Op::Equal: return body.let(a == b);
    case Op::NotEqual: return body.let(a != b);
    case Op::And: return body.let(a && b);
    case Op::Or: return body.let(a || b);
    case Op::Not: return body.let(!a);
    case Op::ToKey: {
      const Value bits = body.let(bits_as(Halide::Int(32), a));
      const Value size = body.let(bits & INT32_MAX);
      const Value key = select(0x7f800000 < size, make_const(bits.type(), INT32_MAX),
                               select(size == 0, size, reordered(body, bits)));
      return body.let(cast_to(integer_, key));
    }
    case Op::FromKey:
      return body.let(
          bits_as(Halide::Float(32), reordered(body, body.let(cast_to(Halide::Int(32), a)))));
    default: return is_float(type) ? apply_float(body, op, a, b) : apply_integer(body, op, a, b);
  }
}

Value Arithmetic::apply(Body& body, const KernelSpec::Term& term,
                        const std::vector<Value>& operands) const {
  if (term.never_positive) return vector_exp(body, operands[0], has_fma_, true);
  if (term.decides_integer) return body.let(builtin("logf", operands[0]));
  return apply(body, term.op, term.type, operands);
}

Value Arithmetic::apply_float(Body& body, Op op, const Value& a, const Value& b) const {
  // Halide refuses to divide by a constant zero.
  if ((op == Op::Div || op == Op::FloorDiv) && Halide::Internal::is_const_zero(b))
    return apply_float(body, op, a, body.let(opaque(b)));
  switch (op) {
    case Op::Add: return body.let(a + b);
    case Op::Sub: return body.let(a - b);
    case Op::Mul: return body.let(a * b);
    case Op::Div: return body.let(a / b);
    case Op::FloorDiv: return vector_floordiv(body, a, b);
    case Op::Mod: return vector_mod(body, a, b);
    case Op::Pow: return vector_pow(body, a, b);
    case Op::Minimum:
    case Op::Maximum: return extreme(body, op == Op::Maximum, a, {b});
    case Op::Neg: return negated(body, a);
    case Op::Abs: return magnitude(body, a);
    case Op::Floor: return body.let(builtin("floor_f32", a));
    case Op::Round: return vector_round(body, a);
    case Op::Exp: return vector_exp(body, a, has_fma_);
    case Op::Log: return vector_log(body, a);
    case Op::Log2: return vector_scaled_log2(body, a, 1);
    case Op::Log10: return vector_scaled_log2(body, a, std::numbers::ln2 / std::numbers::ln10);
    case Op::Sqrt: return body.let(builtin("sqrt_f32", a));
    case Op::Rsqrt: return body.let(1.0F / builtin("sqrt_f32", a));
    case Op::Tanh: return vector_tanh(body, a, has_fma_);
    case Op::Erf: return vector_erf(body, a, has_fma_);
    case Op::Sin: return body.let(builtin("sin_f32", a));
    case Op::Cos: return body.let(builtin("cos_f32", a));
    case Op::Hash:
    case Op::BitAnd:
    case Op::BitOr:
    case Op::BitXor:
    case Op::ShiftLeft:
    case Op::ShiftRight:
    case Op::ToKey:
    case Op::FromKey:
    case Op::Less:
    case Op::LessEqual:
    case Op::Equal:
    case Op::NotEqual:
    case Op::And:
    case Op::Or:
    case Op::Not:
    case Op::Cast:
    case Op::Select: break;
  }
  refuse_op(op, "floats");
}

Value Arithmetic::apply_integer(Body& body, Op op, const Value& a, const Value& b) {
  // Halide leaves signed overflow undefined, so these wrap as unsigned numbers.
  const Halide::Type element = a.type().element_of();
  const Value wrap_a = bits_as(element.with_code(halide_type_uint), a);
  const Value wrap_b = bits_as(element.with_code(halide_type_uint), b);
  const Value zero = make_zero(a.type());
  const Value count = Halide::min(wrap_b, make_const(wrap_b.type(), element.bits() - 1));
  const Value minus_a = bits_as(element, make_zero(wrap_a.type()) - wrap_a);
  switch (op) {
    case Op::Add: return body.let(bits_as(element, wrap_a + wrap_b));
    case Op::Sub: return body.let(bits_as(element, wrap_a - wrap_b));
    case Op::Mul: return body.let(bits_as(element, wrap_a * wrap_b));
    case Op::Minimum: return body.let(select(a < b, a, b));
    case Op::Maximum: return body.let(select(a < b, b, a));
    case Op::Hash: return body.let(cast_to(element, hash_of(body, a, b)));
    case Op::BitAnd: return body.let(a & b);
    case Op::BitOr: return body.let(a | b);
    case Op::BitXor: return body.let(a ^ b);
    case Op::ShiftLeft:
      return body.let(select(wrap_b == count, bits_as(element, wrap_a << count), zero));
    case Op::ShiftRight: return body.let(a >> count);
    case Op::Neg: return body.let(minus_a);
    case Op::Abs: return body.let(select(a < zero, minus_a, a));
    case Op::FloorDiv:
    case Op::Mod: break;
    case Op::Div:
    case Op::Pow:
    case Op::Floor:
    case Op::Round:
    case Op::ToKey:
    case Op::FromKey:
    case Op::Exp:
    case Op::Log:
    case Op::Log2:
    case Op::Log10:
    case Op::Sqrt:
    case Op::Rsqrt:
    case Op::Tanh:
    case Op::Erf:
    case Op::Sin:
    case Op::Cos:
    case Op::Less:
    case Op::LessEqual:
    case Op::Equal:
    case Op::NotEqual:
    case Op::And:
    case Op::Or:
    case Op::Not:
    case Op::Cast:
    case Op::Select: refuse_op(op, "integers");
  }
  // Halide's remainder is never negative; Python's has the divisor's sign. The processor traps on
  // a divisor of zero, and of -1 under the lowest integer.
  const Value trivial = body.let(b == zero || b == zero - 1);
  const Value divisor =
      Halide::Internal::is_positive_const(b) ? b : body.let(select(trivial, zero + 1, b));
  const Value remainder = body.let(a % divisor);
  const Value flips = body.let(divisor < zero && remainder != zero);
  if (op == Op::Mod) return body.let(select(flips, remainder + divisor, remainder));
  const Value quotient = body.let(a / divisor);
  return body.let(
      select(trivial, select(b == zero, zero, minus_a), select(flips, quotient - 1, quotient)));
}

}  // namespace kintile::cpu::ir
