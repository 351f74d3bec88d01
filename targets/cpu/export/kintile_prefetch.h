/* Aims a block kernel's prefetches at the next block of an operand. Kintile's own runner and
   exported code both use this, so it is C. */
#ifndef KINTILE_PREFETCH_H
#define KINTILE_PREFETCH_H

#include <stdint.h>

/* The next block: rows of contiguous bytes, a stride apart. */
typedef struct {
  int64_t address, row_bytes, rows, stride;
} kt_block;

/* The words that tell a kernel what to prefetch: four parts, each of runs of cache lines. */
typedef struct {
  int64_t distance; /* From this block to the next, in bytes. Zero prefetches nothing. */
  int64_t run_lines, runs, stride, part_bytes;
} kt_prefetch;

/* NOLINTBEGIN(performance-enum-size): C cannot say. */

/* How the kernel reads the block. */
enum { KT_PACKED, KT_ROW_BY_ROW, KT_ROWS_AT_ONCE };

enum { KT_LINE_BYTES = 64, KT_PREFETCH_PARTS = 4, KT_LONG_ROW_BYTES = 2048, KT_UNAIDED_ROWS = 8 };

/* NOLINTEND(performance-enum-size) */

static inline kt_prefetch kt_aim(int64_t now, kt_block next, int reading, int64_t cache_bytes) {
  const kt_prefetch nothing = {0, 0, 0, 0, 0};
  /* The processor's own prefetcher follows a few long rows sooner. */
  if (reading != KT_PACKED && next.row_bytes >= KT_LONG_ROW_BYTES &&
      (reading == KT_ROW_BY_ROW || next.rows <= KT_UNAIDED_ROWS)) {
    return nothing;
  }
  if (next.stride == next.row_bytes) {
    next.row_bytes *= next.rows;
    next.rows = 1;
  }
  kt_prefetch ahead = {next.address - now, (next.row_bytes + KT_LINE_BYTES - 1) / KT_LINE_BYTES,
                       next.rows, next.stride, 0};
  if ((next.address | next.stride) % KT_LINE_BYTES != 0) ++ahead.run_lines;
  /* A larger block would push this one out of the cache. */
  if (ahead.distance == 0 || ahead.run_lines * ahead.runs > cache_bytes / KT_LINE_BYTES / 2)
    return nothing;
  if (ahead.runs >= KT_PREFETCH_PARTS) {
    ahead.runs = (ahead.runs + KT_PREFETCH_PARTS - 1) / KT_PREFETCH_PARTS;
    ahead.part_bytes = ahead.runs * ahead.stride;
  } else {
    ahead.run_lines = (ahead.run_lines + KT_PREFETCH_PARTS - 1) / KT_PREFETCH_PARTS;
    ahead.part_bytes = ahead.run_lines * KT_LINE_BYTES;
  }
  return ahead;
}

#endif
