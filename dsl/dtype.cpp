#include <kintile/dtype.h>
#include <kintile/errors.h>

#include <array>

#include "support/text.h"

namespace kintile {
namespace {

/// In the order of DType; the first spelling is the one that is printed.
constexpr std::array<std::array<std::string_view, 4>, 11> kSpellings{{
    {"f32", "float32", "fp32", "float"},
    {"bf16", "bfloat16"},
    {"f16", "float16", "fp16", "half"},
    {"int32", "i32"},
    {"int64", "i64"},
    {"bool"},
    {"f64", "float64", "fp64", "double"},
    {"int8", "i8"},
    {"uint8", "u8"},
    {"f8e4m3", "float8_e4m3fn"},
    {"f8e5m2", "float8_e5m2"},
}};

}  // namespace

std::string_view to_string(DType type) { return kSpellings.at(static_cast<size_t>(type))[0]; }

DType parse_dtype(std::string_view name) {
  const std::string lower = lowercase(name);
  for (size_t type = 0; type < kSpellings.size(); ++type) {
    for (const std::string_view spelling : kSpellings[type]) {
      if (!lower.empty() && spelling == lower) return static_cast<DType>(type);
    }
  }
  fail<ValueError>(
      "unknown type '{}'; the types are f32, bf16, f16, f8e4m3, f8e5m2, int8, uint8, int32, int64 "
      "and bool",
      name);
}

}  // namespace kintile
