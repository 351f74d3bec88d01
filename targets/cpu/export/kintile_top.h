/* Keeps the greatest of many keys. Kintile's own runner and exported code both use this, so it is
 * C. */
#ifndef KINTILE_TOP_H
#define KINTILE_TOP_H

#include <stdint.h>

/* 64-bit integers, `step` bytes apart. */
typedef struct {
  int64_t address, count, step;
} kt_keys;

/* A block that tiles merge. If it holds sorted keys, each row has `ranks` of them side by side. */
typedef struct {
  int64_t bytes, ranks, row_bytes;
} kt_slot;

static inline int64_t* kt_key(kt_keys keys, int64_t at) {
  /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
  return (int64_t*)(intptr_t)(keys.address + at * keys.step);
}

static inline void kt_clear_keys(kt_keys keys) {
  for (int64_t at = 0; at < keys.count; ++at) *kt_key(keys, at) = INT64_MIN;
}

/* Puts a key in the place of the least one of a heap. */
static inline void kt_replace_least(kt_keys heap, int64_t key) {
  int64_t hole = 0;
  for (int64_t child = 1; child < heap.count; child = 2 * hole + 1) {
    child += child + 1 < heap.count && *kt_key(heap, child + 1) < *kt_key(heap, child);
    if (key <= *kt_key(heap, child)) break;
    *kt_key(heap, hole) = *kt_key(heap, child);
    hole = child;
  }
  *kt_key(heap, hole) = key;
}

static inline void kt_reverse_keys(kt_keys keys) {
  for (int64_t low = 0, high = keys.count - 1; low < high; ++low, --high) {
    const int64_t key = *kt_key(keys, low);
    *kt_key(keys, low) = *kt_key(keys, high);
    *kt_key(keys, high) = key;
  }
}

/* `kept` is sorted from the greatest, before and after. Turned round, it is a heap. */
static inline void kt_keep_greatest(kt_keys kept, kt_keys offered) {
  if (kept.count == 0) return;
  int64_t least = *kt_key(kept, kept.count - 1);
  int is_heap = 0;
  for (int64_t at = 0; at < offered.count; ++at) {
    const int64_t key = *kt_key(offered, at);
    if (key <= least) continue;
    if (!is_heap) kt_reverse_keys(kept);
    is_heap = 1;
    kt_replace_least(kept, key);
    least = *kt_key(kept, 0);
  }
  while (is_heap && --kept.count > 0) {
    const int64_t last = *kt_key(kept, kept.count);
    *kt_key(kept, kept.count) = *kt_key(kept, 0);
    kt_replace_least(kept, last);
  }
}

static inline void kt_top_integers(void* into, const void* from, kt_slot slot) {
  for (int64_t row = 0; slot.ranks > 0 && row + slot.ranks * 8 <= slot.bytes;
       row += slot.row_bytes) {
    const kt_keys kept = {(intptr_t)into + row, slot.ranks, 8};
    const kt_keys offered = {(intptr_t)from + row, slot.ranks, 8};
    kt_keep_greatest(kept, offered);
  }
}

#endif
