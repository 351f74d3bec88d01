/* What exported kernels share: threads as tiles, their work items, their scratch memory and their
   reductions. Nothing here outlives a call. Addresses are integers, as some lie outside any array.
 */
#ifndef KINTILE_TILES_H
#define KINTILE_TILES_H

#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>
#ifdef __aarch64__
#include <sys/auxv.h>
#endif

#include "kintile_amx.h"
#include "kintile_prefetch.h"
#include "kintile_scalars.h"
#include "kintile_top.h"

#ifdef _OPENMP
#include <omp.h>
#define KT_PARALLEL _Pragma("omp parallel num_threads(stage.threads)")
#define KT_BARRIER _Pragma("omp barrier")
#define KT_OMP(call, otherwise) call
#else
#define KT_PARALLEL
#define KT_BARRIER
#define KT_OMP(call, otherwise) otherwise
#endif

enum { KT_OK, KT_BAD_SIZES, KT_BAD_INDEX, KT_NO_MEMORY, KT_BAD_CPU };
enum { KT_MOST_SPLITS = 96 /* Each of 32 variables, over three axes. */ };

#define KT_AT(type, address) (*(type*)(intptr_t)(address))

/* The offset of a gathered box. One that is out of range is not wanted, so any other will do. */
static inline int64_t kt_lookup(int64_t index, int64_t size, int64_t bytes) {
  return index >= 0 && index < size ? index * bytes : 0;
}

static inline int kt_is_size(int64_t size) { return size >= 0 && size <= INT64_C(1) << 40; }

/* True if no offset into an array of this shape can overflow. */
static inline int kt_is_shape(int rank, const int64_t* shape) {
  double elements = 1;
  while (rank-- > 0) elements *= (double)kt_max(shape[rank], 1);
  return elements <= 0x1p56;
}

#ifdef __riscv
static inline long kt_vector_bytes(void) {
  long bytes;
  __asm__("csrr %0, 0xc22" : "=r"(bytes)); /* vlenb */
  return bytes;
}
#endif

static inline void* kt_allocate(int64_t bytes, int* status) {
  void* memory =
      aligned_alloc(KT_LINE_BYTES, (size_t)(bytes + KT_LINE_BYTES) & -(size_t)KT_LINE_BYTES);
  if (!memory) *status = KT_NO_MEMORY;
  return memory;
}

/* A block kernel's words: extents m, n and k; whether it overwrites; one of the next two macros;
   then for each operand its address and its strides along m, n and k. */
#define KT_NO_PREFETCH 0, 0, 0, 0, 0, 0
#define KT_PREFETCH(ahead, address)                                                 \
  0, (address) + (ahead).distance, (ahead).run_lines, (ahead).runs, (ahead).stride, \
      (ahead).part_bytes

static inline void kt_call(int (*kernel)(const int64_t*), const int64_t* words) {
  if (words[0] > 0 && words[1] > 0) kernel(words);
}

/* ---- Stages and tiles ---- */

/* A thread posts its partial result here, and waits until its group's first tile has taken it. */
typedef struct {
  _Atomic int taker; /* That tile's thread, plus one. */
  int64_t address;
  char padding[KT_LINE_BYTES];
} kt_mailbox;

typedef struct {
  int threads;
  int splits;
  const int* planned_parts; /* By split. */
  kt_mailbox* mailboxes;    /* By thread, if the stage reduces across tiles. */
  _Atomic int status;
} kt_stage;

typedef struct {
  kt_stage* stage;
  int thread, threads;
  int parts[KT_MOST_SPLITS];
  void* memory;
  int64_t capacity;
  int64_t scratch; /* The first cache line of `memory`. */
} kt_tile;

static inline int kt_begin_stage(kt_stage* stage, int splits, const int* planned_parts,
                                 int reduces) {
  stage->threads = splits > 0 ? KT_OMP(omp_get_max_threads(), 1) : 1;
  stage->splits = splits;
  stage->planned_parts = planned_parts;
  stage->mailboxes = reduces ? calloc((size_t)stage->threads, sizeof(kt_mailbox)) : NULL;
  atomic_init(&stage->status, reduces && !stage->mailboxes ? KT_NO_MEMORY : KT_OK);
  return stage->status == KT_OK;
}

static inline int kt_end_stage(kt_stage* stage) {
  free(stage->mailboxes);
  return stage->status;
}

/* Each thread that OpenMP gives is a tile. Splits keep their planned parts as far as those divide
   the threads, and the one with the most takes the rest. */
static inline void kt_enter(kt_tile* tile, kt_stage* stage) {
  *tile = (kt_tile){.stage = stage,
                    .thread = KT_OMP(omp_get_thread_num(), 0),
                    .threads = KT_OMP(omp_get_num_threads(), 1),
                    .capacity = -1};
  int widest = 0, rest = tile->threads;
  for (int split = 0; split < stage->splits; ++split) {
    if (stage->planned_parts[split] > stage->planned_parts[widest]) widest = split;
  }
  for (int split = 0; split < stage->splits; ++split) {
    int parts = split == widest ? 1 : stage->planned_parts[split];
    while (rest % parts != 0) --parts;
    rest /= tile->parts[split] = parts;
  }
  tile->parts[widest] = rest;
}

static inline void kt_leave(kt_tile* tile, int status) {
  if (status != KT_OK) tile->stage->status = status;
  /* After a failure, another tile may still be reading this one's partial result. */
  if (tile->stage->mailboxes) {
    KT_BARRIER
  }
  free(tile->memory);
}

static inline int kt_part_of(const kt_tile* tile, int thread, int split) {
  for (int inner = split + 1; inner < tile->stage->splits; ++inner) thread /= tile->parts[inner];
  return thread % tile->parts[split];
}

static inline int64_t kt_part(const kt_tile* tile, int split) {
  return kt_part_of(tile, tile->thread, split);
}

static inline int kt_reserve(kt_tile* tile, int64_t bytes) {
  if (bytes <= tile->capacity) return 1;
  free(tile->memory);
  tile->memory = malloc((size_t)bytes + KT_LINE_BYTES);
  tile->capacity = bytes;
  tile->scratch = ((intptr_t)tile->memory + KT_LINE_BYTES - 1) & -KT_LINE_BYTES;
  return tile->memory != NULL;
}

/* ---- Work items ---- */

typedef struct {
  int64_t begin, end;
  int64_t block; /* It is cut at multiples of this. */
  /* Under a mask, the work before each 32nd of the dim's `size`; otherwise null. */
  const float* work;
  int64_t size;
  int64_t from, to; /* The current item's range. */
} kt_dim;

/* The dims are flattened, outermost first, into units of one block each. */
typedef struct {
  int rank;
  kt_dim* dims;
  int64_t next, end; /* The units that this tile has left. */
  int64_t every;     /* If not zero, it takes single units this far apart. */
} kt_items;

/* An empty dim has one block, since results that lack the dim are still due. */
static inline int64_t kt_blocks(const kt_dim* dim) {
  return kt_max((dim->end - dim->begin + dim->block - 1) / dim->block, 1);
}

static inline int64_t kt_edge(const kt_dim* dim, int64_t block) {
  return kt_min(dim->begin + block * dim->block, dim->end);
}

static inline int64_t kt_units(const kt_items* items, int first_dim) {
  int64_t units = 1;
  for (int at = first_dim; at < items->rank; ++at) units *= kt_blocks(&items->dims[at]);
  return units;
}

static inline double kt_work_before(const kt_dim* dim, int64_t index) {
  if (!dim->work) return (double)index;
  const double place = 32.0 * (double)index / (double)dim->size;
  const int bucket = (int)kt_min((int64_t)place, 31);
  return dim->work[bucket] + (place - bucket) * (dim->work[bucket + 1] - dim->work[bucket]);
}

/* The fraction of all work that lies before the middle of a unit. */
static inline double kt_fraction_before(const kt_items* items, int64_t unit) {
  double before = 0, scale = 1;
  for (int at = 0; at < items->rank; ++at) {
    const kt_dim* dim = &items->dims[at];
    const int64_t block = unit / kt_units(items, at + 1) % kt_blocks(dim);
    const double first = kt_work_before(dim, dim->begin);
    const double whole = kt_work_before(dim, dim->end) - first;
    const double here = kt_work_before(dim, kt_edge(dim, block));
    before += scale * (here - first) / whole;
    scale *= (kt_work_before(dim, kt_edge(dim, block + 1)) - here) / whole;
  }
  return before + scale / 2;
}

static inline int64_t kt_first_unit(const kt_items* items, int64_t part, int64_t parts) {
  const int64_t units = kt_units(items, 0);
  int is_uneven = 0, is_empty = 0;
  for (int at = 0; at < items->rank; ++at) {
    is_uneven |= items->dims[at].work != NULL;
    is_empty |= items->dims[at].begin == items->dims[at].end;
  }
  if (!is_uneven || is_empty || units <= parts || part == 0 || part == parts)
    return part * (units / parts) + kt_min(part, units % parts);
  int64_t low = 1, high = units;
  while (low < high) {
    const int64_t middle = (low + high) / 2;
    if (kt_fraction_before(items, middle) < (double)part / (double)parts) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return low;
}

/* This tile's run of the units, with an equal part of the work. The last dim is cut at multiples of
   `grain`, where that costs little balance. */
static inline kt_items kt_contiguous(const kt_tile* tile, int split, int rank, kt_dim* dims,
                                     int64_t grain) {
  kt_items items = {rank, dims, 0, 0, 0};
  const int64_t part = kt_part(tile, split), parts = tile->parts[split];
  if (kt_units(&items, 0) >= 4 * grain * parts) dims[rank - 1].block = grain;
  items.next = kt_first_unit(&items, part, parts);
  items.end = kt_first_unit(&items, part + 1, parts);
  return items;
}

static inline kt_items kt_cyclic(const kt_tile* tile, int split, int rank, kt_dim* dims) {
  kt_items items = {rank, dims, kt_part(tile, split), 0, tile->parts[split]};
  items.end = kt_units(&items, 0);
  return items;
}

/* Sets each dim's `from` and `to` to the largest box that the next units fill. Zero at the end. */
static inline int kt_next_item(kt_items* items) {
  const int64_t unit = items->next, left = items->every ? 1 : items->end - unit;
  if (unit >= items->end) return 0;
  int64_t taken = 0;
  for (int at = 0; at < items->rank; ++at) {
    kt_dim* dim = &items->dims[at];
    const int64_t inner = kt_units(items, at + 1);
    const int64_t block = unit / inner % kt_blocks(dim);
    int64_t count = taken > 0 ? kt_blocks(dim) : 1;
    if (taken == 0 && unit % inner == 0 && left >= inner) {
      count = kt_min(left / inner, kt_blocks(dim) - block);
      taken = count * inner;
    }
    dim->from = kt_edge(dim, block);
    dim->to = kt_edge(dim, block + count);
  }
  items->next += items->every ? items->every : taken;
  return 1;
}

/* This tile's part of a reduced dim. It may be empty, and the tile then adds nothing. */
static inline kt_dim kt_reduced_part(const kt_tile* tile, int split, int64_t begin, int64_t end,
                                     int64_t grain) {
  kt_dim dim = {begin, end, 1, NULL, 0, 0, 0};
  const kt_items items = kt_contiguous(tile, split, 1, &dim, grain);
  dim.from = kt_edge(&dim, items.next);
  dim.to = kt_edge(&dim, items.end);
  return dim;
}

/* ---- Reductions across tiles ---- */

typedef void (*kt_merge)(void* into, const void* from, kt_slot slot);

#define KT_MERGE(name, type, merged)                                      \
  static inline void name(void* into, const void* from, kt_slot slot) {   \
    for (int64_t at = 0; at < slot.bytes / (int64_t)sizeof(type); ++at) { \
      const type a = ((type*)into)[at], b = ((const type*)from)[at];      \
      ((type*)into)[at] = merged;                                         \
    }                                                                     \
  }
KT_MERGE(kt_sum_floats, float, a + b)
KT_MERGE(kt_max_floats, float, isnan(b) || b > a ? b : a)
KT_MERGE(kt_min_floats, float, isnan(b) || b < a ? b : a)
KT_MERGE(kt_sum_integers, int64_t, kt_add(a, b))
KT_MERGE(kt_max_integers, int64_t, kt_max(a, b))
KT_MERGE(kt_min_integers, int64_t, kt_min(a, b))

/* Zero if a tile has failed, and so will never come. */
static inline int kt_await(const kt_tile* tile, const kt_mailbox* mailbox, int taker) {
  for (int spins = 0; mailbox->taker != taker; spins += spins < 2000) {
    if (tile->stage->status != KT_OK) return 0;
    if (spins == 2000) sched_yield();
  }
  return 1;
}

/* Merges a buffer over the tiles that differ only in the splits for which `over` has a '1'. The
   first of them merges the others in a fixed order, so that results repeat. */
static inline int kt_reduce(const kt_tile* tile, const char* over, kt_merge merge, int64_t address,
                            kt_slot slot, int to_all) {
  kt_mailbox* mailboxes = tile->stage->mailboxes;
  int first = -1;
  for (int thread = 0; thread < tile->threads; ++thread) {
    int is_member = 1;
    for (int split = 0; over[split]; ++split)
      is_member &= over[split] == '1' || kt_part_of(tile, thread, split) == kt_part(tile, split);
    if (!is_member) continue;
    if (first < 0) {
      first = thread;
    } else if (first != tile->thread) {
      mailboxes[tile->thread].address = address;
      mailboxes[tile->thread].taker = first + 1;
      return kt_await(tile, &mailboxes[tile->thread], 0);
    } else {
      if (!kt_await(tile, &mailboxes[thread], first + 1)) return 0;
      merge(&KT_AT(char, address), &KT_AT(char, mailboxes[thread].address), slot);
      mailboxes[thread].taker = -first - 1; /* Taken, and waiting for the result. */
    }
  }
  for (int thread = first + 1; thread < tile->threads; ++thread) {
    if (mailboxes[thread].taker != -first - 1) continue;
    if (to_all)
      memcpy(&KT_AT(char, mailboxes[thread].address), &KT_AT(char, address), (size_t)slot.bytes);
    mailboxes[thread].taker = 0;
  }
  return 1;
}

#endif
