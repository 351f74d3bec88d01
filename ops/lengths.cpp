#include "ops/lengths.h"

#include <kintile/errors.h>

#include "support/text.h"

namespace kintile {
namespace {

int64_t count_of(const Array& array) {
  const bool is_integer = array.dtype() == DType::Int32 || array.dtype() == DType::Int64;
  return is_integer && array.rank() == 1 ? array.size() : 0;
}

int64_t element(const Array& vector, int64_t at) {
  const int64_t offset = at * vector.strides()[0];
  return vector.dtype() == DType::Int32 ? vector.data<int32_t>()[offset]
                                        : vector.data<int64_t>()[offset];
}

}  // namespace

void check_cache_seqlens(const Array& lengths, int64_t pages, int64_t slots) {
  for (int64_t at = 0, count = count_of(lengths); at < count; ++at) {
    const int64_t length = element(lengths, at);
    if (length == 0 || (length > 0 && slots > 0 && (length - 1) / slots < pages)) continue;
    fail<ValueError>(
        "paged_attention: cache_seqlens[{}] is {}, but must be from 0 to the {} pages of {} slots "
        "that a row of block_table lists",
        at, length, pages, slots);
  }
}

void check_cu_seqlens(std::string_view name, const Array& ends, int64_t tokens) {
  int64_t previous = 0;
  for (int64_t at = 0, count = count_of(ends); at < count; ++at) {
    const int64_t end = element(ends, at);
    if (end < previous || end > (at == 0 ? 0 : tokens)) {
      fail<ValueError>(
          "varlen_attention: {}[{}] is {}, but they must start at 0, never fall, and stay within "
          "the {} tokens",
          name, at, end, tokens);
    }
    previous = end;
  }
}

}  // namespace kintile
