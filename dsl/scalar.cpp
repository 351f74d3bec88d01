#include "dsl/scalar.h"

#include <kintile/errors.h>
#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <limits>
#include "support/text.h"

namespace kintile {
namespace {

constexpr double kInf = std::numeric_limits<double>::infinity();

constexpr auto kOpNames = std::to_array<std::string_view>(
    {"+",    "-",     "*",    "/",   "//",    "%",     "minimum", "maximum", "pow",  "hash",
     "&",    "|",     "^",    "<<",  ">>",    "<",     "<=",      "==",      "!=",   "&",
     "|",    "~",     "neg",  "abs", "floor", "round", "exp",     "log",     "log2", "log10",
     "sqrt", "rsqrt", "tanh", "erf", "sin",   "cos",   "cast",    "select",  "key",  "from_key"});
static_assert(kOpNames.size() == static_cast<size_t>(Op::FromKey) + 1);

uint16_t to_bf16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  if (std::isnan(value)) return static_cast<uint16_t>((bits >> 16) | 0x40);
  return static_cast<uint16_t>((bits + 0x7fff + ((bits >> 16) & 1)) >> 16);
}

float from_bf16(uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16); }

uint8_t to_byte(float value, DType type) {
  const ByteFloat format = byte_float(type);
  const int sign = std::signbit(value) ? 0x80 : 0;
  if (!std::isfinite(value)) return sign | (std::isnan(value) ? kByteNan : format.overflow);
  const int exponent = std::max(std::ilogb(value), 1 - format.bias);
  // Steps past a binade's last carry into the next.
  const auto steps = static_cast<int>(
      std::nearbyint(std::ldexp(std::abs(value), format.fraction_bits - exponent)));
  const int code = ((exponent + format.bias - 1) << format.fraction_bits) + steps;
  return sign | (code > format.largest ? format.overflow : code);
}

double from_byte(uint8_t bits, DType type) {
  const ByteFloat format = byte_float(type);
  const int code = bits & 0x7f;
  const int binade = std::max(code >> format.fraction_bits, 1);
  double size = std::ldexp(code - ((binade - 1) << format.fraction_bits),
                           binade - format.bias - format.fraction_bits);
  if (code > format.largest) size = code == format.overflow ? kInf : NAN;
  return bits == code ? size : -size;
}

/// Negative floats order backwards as integers. This is its own inverse.
int32_t reordered(int32_t bits) { return bits < 0 ? bits ^ INT32_MAX : bits; }

int64_t saturate(double value, DType type) {
  const auto [least, greatest] = limits_of(type);
  if (std::isnan(value)) return 0;
  if (value >= static_cast<double>(greatest)) return greatest;
  if (value <= static_cast<double>(least)) return least;
  return static_cast<int64_t>(value);
}

template <typename T>
bool compare(Op op, T a, T b) {
  if (op == Op::Less) return a < b;
  if (op == Op::LessEqual) return a <= b;
  return (a == b) == (op == Op::Equal);
}

/// The remainder is exact, and the quotient follows from it: `a / b` may round up to a whole
/// number.
double divide_down(Op op, double a, double b) {
  const double rest = std::fmod(a, b);
  const bool wraps = rest != 0 && (rest < 0) != (b < 0);
  if (op == Op::Mod) return std::copysign(wraps ? rest + b : rest, b);
  if (b == 0) return a / b;
  return std::copysign(std::round((a - rest) / b) - (wraps ? 1 : 0), a / b);
}

double apply_real(Op op, double a, double b) {
  switch (op) {
    case Op::Add: return a + b;
    case Op::Sub: return a - b;
    case Op::Mul: return a * b;
    case Op::Div: return a / b;
    case Op::FloorDiv:
    case Op::Mod: return divide_down(op, a, b);
    case Op::Pow: return std::pow(a, b);
    case Op::Minimum: return std::isnan(a) || a < b ? a : b;
    case Op::Maximum: return std::isnan(a) || a > b ? a : b;
    case Op::Neg: return -a;
    case Op::Abs: return std::abs(a);
    case Op::Floor: return std::floor(a);
    case Op::Round: return std::nearbyint(a);
    case Op::Exp: return std::exp(a);
    case Op::Log: return std::log(a);
    case Op::Log2: return std::log2(a);
    case Op::Log10: return std::log10(a);
    case Op::Sqrt: return std::sqrt(a);
    case Op::Rsqrt: return 1 / std::sqrt(a);
    case Op::Tanh: return std::tanh(a);
    case Op::Erf: return std::erf(a);
    case Op::Sin: return std::sin(a);
    case Op::Cos: return std::cos(a);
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

uint32_t mixed(uint32_t word) {
  for (const auto& [shift, factor] : kHashSteps) word = (word ^ word >> shift) * factor;
  return word;
}

int64_t hash_of(uint64_t seed, uint64_t counter) {
  const uint32_t key = mixed(static_cast<uint32_t>(seed) + 1);
  const uint32_t other =
      mixed(key + static_cast<uint32_t>(seed >> 32)) + static_cast<uint32_t>(counter >> 32);
  return mixed(mixed(static_cast<uint32_t>(counter) ^ key) + other) >> (32 - kHashBits);
}

int64_t apply_integer(Op op, int64_t a, int64_t b) {
  const auto wrap_a = static_cast<uint64_t>(a);
  const auto wrap_b = static_cast<uint64_t>(b);
  switch (op) {
    case Op::Add: return static_cast<int64_t>(wrap_a + wrap_b);
    case Op::Sub: return static_cast<int64_t>(wrap_a - wrap_b);
    case Op::Mul: return static_cast<int64_t>(wrap_a * wrap_b);
    case Op::FloorDiv: return floor_div(a, b);
    case Op::Mod: return floor_mod(a, b);
    case Op::Minimum: return std::min(a, b);
    case Op::Maximum: return std::max(a, b);
    case Op::Hash: return hash_of(wrap_a, wrap_b);
    case Op::BitAnd:
    case Op::And: return a & b;
    case Op::BitOr:
    case Op::Or: return a | b;
    case Op::BitXor: return a ^ b;
    case Op::ShiftLeft: return wrap_b < 64 ? static_cast<int64_t>(wrap_a << wrap_b) : 0;
    case Op::ShiftRight: return a >> std::min<uint64_t>(wrap_b, 63);
    case Op::Not: return a ^ 1;
    case Op::Neg: return static_cast<int64_t>(0 - wrap_a);
    case Op::Abs: return a < 0 ? static_cast<int64_t>(0 - wrap_a) : a;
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
    case Op::Cast:
    case Op::Select: break;
  }
  refuse_op(op, "integers");
}

}  // namespace

std::string_view op_name(Op op) { return kOpNames.at(static_cast<size_t>(op)); }

void refuse_op(Op op, std::string_view operands) {
  fail<RunError>("the compiler applied '{}' to {}, for which it has no meaning", op_name(op),
                 operands);
}

std::optional<Op> find_op(std::string_view name) {
  const auto op = static_cast<Op>(std::ranges::find(kOpNames, name) - kOpNames.begin());
  return op <= Op::Select ? std::optional(op) : std::nullopt;
}

std::pair<int64_t, int64_t> limits_of(DType type) {
  if (type == DType::Bool) return {0, 1};
  if (type == DType::Int8) return {INT8_MIN, INT8_MAX};
  if (type == DType::UInt8) return {0, UINT8_MAX};
  if (type == DType::Int32) return {INT32_MIN, INT32_MAX};
  return {INT64_MIN, INT64_MAX};
}

std::string_view reduction_name(Op op) {
  if (op == Op::Add) return "sum";
  return op == Op::Maximum ? "max" : "min";
}

Scalar apply_op(Op op, DType operands, Scalar a, Scalar b) {
  const bool real = is_float(operands);
  if (op == Op::ToKey) {
    const auto bits = std::bit_cast<int32_t>(static_cast<float>(a.real) + 0.0F);
    return {.integer = std::isnan(a.real) ? INT32_MAX : reordered(bits)};
  }
  if (op == Op::FromKey)
    return {.real = std::bit_cast<float>(reordered(static_cast<int32_t>(a.integer)))};
  if (is_comparison(op)) {
    return {.integer = real ? compare(op, a.real, b.real) : compare(op, a.integer, b.integer)};
  }
  if (real) return {.real = apply_real(op, a.real, b.real)};
  return {.integer = apply_integer(op, a.integer, b.integer)};
}

Scalar convert(Scalar value, DType from, DType to) {
  const double real = is_float(from) ? value.real : static_cast<double>(value.integer);
  switch (to) {
    case DType::F64: return {.real = real};
    case DType::F32: return {.real = static_cast<float>(real)};
    case DType::BF16: return {.real = from_bf16(to_bf16(static_cast<float>(real)))};
    case DType::F16: return {.real = static_cast<double>(static_cast<_Float16>(real))};
    case DType::Bool: return {.integer = real != 0};
    case DType::F8E4M3:
    case DType::F8E5M2: return {.real = from_byte(to_byte(static_cast<float>(real), to), to)};
    case DType::Int8:
    case DType::UInt8:
    case DType::Int32:
    case DType::Int64: break;
  }
  if (is_float(from)) return {.integer = saturate(real, to)};
  if (to == DType::Int64) return {.integer = value.integer};
  const auto [least, greatest] = limits_of(to);
  const int64_t kept = value.integer & (greatest - least);
  return {.integer = kept > greatest ? kept - (greatest - least + 1) : kept};
}

Scalar identity_of(Op op, DType type) {
  using Limits = std::numeric_limits<int64_t>;
  if (op == Op::Add) return {};
  if (is_float(type)) return {.real = op == Op::Maximum ? -kInf : kInf};
  return {.integer = op == Op::Maximum ? Limits::min() : Limits::max()};
}

Scalar load_element(const void* data, DType type, int64_t offset) {
  switch (type) {
    case DType::F64: return {.real = static_cast<const double*>(data)[offset]};
    case DType::F32: return {.real = static_cast<const float*>(data)[offset]};
    case DType::BF16: return {.real = from_bf16(static_cast<const uint16_t*>(data)[offset])};
    case DType::F16:
      return {.real = static_cast<float>(static_cast<const _Float16*>(data)[offset])};
    case DType::F8E4M3:
    case DType::F8E5M2: return {.real = from_byte(static_cast<const uint8_t*>(data)[offset], type)};
    case DType::Int8: return {.integer = static_cast<const int8_t*>(data)[offset]};
    case DType::UInt8: return {.integer = static_cast<const uint8_t*>(data)[offset]};
    case DType::Int32: return {.integer = static_cast<const int32_t*>(data)[offset]};
    case DType::Int64: return {.integer = static_cast<const int64_t*>(data)[offset]};
    case DType::Bool: break;
  }
  return {.integer = static_cast<const uint8_t*>(data)[offset] != 0};
}

void store_element(void* data, DType type, int64_t offset, Scalar value) {
  const auto narrow = static_cast<float>(value.real);
  switch (type) {
    case DType::F64: static_cast<double*>(data)[offset] = value.real; break;
    case DType::F32: static_cast<float*>(data)[offset] = narrow; break;
    case DType::BF16: static_cast<uint16_t*>(data)[offset] = to_bf16(narrow); break;
    case DType::F16: static_cast<_Float16*>(data)[offset] = static_cast<_Float16>(narrow); break;
    case DType::F8E4M3:
    case DType::F8E5M2: static_cast<uint8_t*>(data)[offset] = to_byte(narrow, type); break;
    case DType::Int8:
    case DType::UInt8:
      static_cast<uint8_t*>(data)[offset] = static_cast<uint8_t>(value.integer);
      break;
    case DType::Int32:
      static_cast<int32_t*>(data)[offset] = static_cast<int32_t>(value.integer);
      break;
    case DType::Int64: static_cast<int64_t*>(data)[offset] = value.integer; break;
    case DType::Bool:
      static_cast<uint8_t*>(data)[offset] = static_cast<uint8_t>(value.integer != 0);
  }
}

}  // namespace kintile
