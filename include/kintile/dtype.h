#pragma once

#include <cstdint>
#include <string_view>

namespace kintile {

/// An element type. Only the reference evaluator reads and writes F64. F8E4M3 has no infinity.
enum class DType : uint8_t { F32, BF16, F16, Int32, Int64, Bool, F64, Int8, UInt8, F8E4M3, F8E5M2 };

/// The short name, such as "bf16".
std::string_view to_string(DType type);

/// Reads a short or a long name ("bf16", "bfloat16"), in any case.
DType parse_dtype(std::string_view name);

constexpr bool is_float(DType type) {
  return type == DType::F32 || type == DType::BF16 || type == DType::F16 || type == DType::F64 ||
         type == DType::F8E4M3 || type == DType::F8E5M2;
}

constexpr int64_t element_bytes(DType type) {
  switch (type) {
    case DType::Int8:
    case DType::UInt8:
    case DType::F8E4M3:
    case DType::F8E5M2:
    case DType::Bool: return 1;
    case DType::BF16:
    case DType::F16: return 2;
    case DType::F32:
    case DType::Int32: return 4;
    case DType::Int64:
    case DType::F64: break;
  }
  return 8;
}

}  // namespace kintile
