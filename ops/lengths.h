// Checks the lengths of sequences. A kernel would take any, and mask out what does not exist.
#pragma once

#include <kintile/array.h>

namespace kintile {

// Both pass over an array that is not a vector of integers, which the kernel refuses.

void check_cache_seqlens(const Array& lengths, int64_t pages, int64_t slots);

/// `name` is the argument's.
void check_cu_seqlens(std::string_view name, const Array& ends, int64_t tokens);

}  // namespace kintile
