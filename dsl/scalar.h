// What each operation means on one value. The reference evaluator and constant folding share it.
#pragma once

#include <kintile/dtype.h>

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>
#include "support/integers.h"

namespace kintile {

enum class Op : uint8_t {
  Add,
  Sub,
  Mul,
  Div,
  FloorDiv,
  Mod,
  Minimum,
  Maximum,
  Pow,
  Hash,  ///< Of two integers, to kHashBits random bits.
  BitAnd,
  BitOr,
  BitXor,
  ShiftLeft,
  ShiftRight,
  Less,
  LessEqual,
  Equal,
  NotEqual,
  And,
  Or,
  Not,
  Neg,
  Abs,
  Floor,
  Round,
  Exp,
  Log,
  Log2,
  Log10,
  Sqrt,
  Rsqrt,
  Tanh,
  Erf,
  Sin,
  Cos,
  Cast,
  Select,
  // Only the compiler writes these two.
  ToKey,  ///< An int32 that orders as the f32 does. The zeros are equal, and NaN is the greatest.
  FromKey,
};

inline constexpr int kHashBits = 24;
/// The steps of the hash: a word is xored with itself shifted, and then multiplied.
inline constexpr std::array<std::pair<int, uint32_t>, 3> kHashSteps{
    {{16, 0x85ebca6b}, {13, 0xc2b2ae35}, {16, 1}}};

constexpr bool is_comparison(Op op) { return op >= Op::Less && op <= Op::NotEqual; }
constexpr bool is_logic(Op op) { return op >= Op::And && op <= Op::Not; }
constexpr bool is_bitwise(Op op) { return op >= Op::BitAnd && op <= Op::ShiftRight; }
/// Exp to Cos, Div and Pow: they work on floats only, and cost several simple operations.
constexpr bool is_transcendental(Op op) {
  return op == Op::Div || op == Op::Pow || (op >= Op::Exp && op <= Op::Cos);
}
constexpr size_t arity(Op op) {
  if (op == Op::Select) return 3;
  return op < Op::Not ? 2 : 1;
}

/// The types that an input takes if it declares none.
constexpr bool is_usual_float(DType type) {
  return type == DType::F32 || type == DType::BF16 || type == DType::F16;
}

/// The least and the greatest value of an integer type, or of Bool.
std::pair<int64_t, int64_t> limits_of(DType type);

/// How an 8-bit float spends the seven bits after its sign.
struct ByteFloat {
  int fraction_bits;
  int bias;
  uint8_t largest;   ///< The code of the largest finite number.
  uint8_t overflow;  ///< The code that a larger number rounds to.
};
inline constexpr uint8_t kByteNan = 0x7f;
constexpr ByteFloat byte_float(DType type) {
  return type == DType::F8E4M3 ? ByteFloat{3, 7, 0x7e, 0x7e} : ByteFloat{2, 15, 0x7b, 0x7c};
}

/// The symbol or the function's name, as printed and as stored in files.
std::string_view op_name(Op op);
std::optional<Op> find_op(std::string_view name);
/// "sum", "max" or "min", for Add, Maximum or Minimum.
std::string_view reduction_name(Op op);

/// For the cases that a switch over Op lists, but that the types of a checked formula rule out.
/// Such switches have no default, so the compiler points at each one that a new Op must join.
[[noreturn]] void refuse_op(Op op, std::string_view operands);

/// A float value uses `real`; an integer or a bool uses `integer`.
struct Scalar {
  double real = 0;
  int64_t integer = 0;

  bool operator==(const Scalar&) const = default;
};

/// Any Op but Cast and Select, on operands that both have the type `operands`. Integers wrap,
/// an integer division by zero gives zero, and a shift by a count outside 0 to 63 moves all bits
/// out.
Scalar apply_op(Op op, DType operands, Scalar a, Scalar b = {});

Scalar convert(Scalar value, DType from, DType to);

/// What a reduction over nothing gives.
Scalar identity_of(Op op, DType type);

Scalar load_element(const void* data, DType type, int64_t offset);
/// `value` must already have the type's kind, float or integer.
void store_element(void* data, DType type, int64_t offset, Scalar value);

}  // namespace kintile
