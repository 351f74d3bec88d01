"""Lesson 10: from textbook attention to paged decoding, one change to the formula at a time.

A server keeps its keys and values in a pool of small pages. Each sequence has a length, and a
table that lists its pages.
"""

import kintile as kt
import numpy as np

SLOTS, PAGES, LENGTHS = 16, 32, [500, 37, 130]

# Sequence b has r queries for each of its g key heads. Its keys lie in p pages of s slots.
b, g, r, p, s, d, n = kt.dims("b g r p s d n")
q, length = kt.Input("q", b, g, r, d), kt.Input("length", b, dtype="int32")
is_written = p * s.size + s < length[b]


def decoding(inputs: list[kt.Input], score: kt.Expr, value: kt.Expr) -> kt.Algorithm:
    """The softmax is the same at every step. It may reduce over two dims at once."""
    scores, weight, total, o = (kt.Func(name) for name in ("scores", "weight", "total", "o"))
    scores[b, g, r, p, s] = score * kt.rsqrt(d.size)
    weight[b, g, r, p, s] = kt.exp(scores[b, g, r, p, s] - kt.max((p, s), scores[b, g, r, p, s]))
    total[b, g, r] = kt.sum((p, s), weight[b, g, r, p, s])
    o[b, g, r, d] = kt.sum((p, s), weight[b, g, r, p, s] / total[b, g, r] * value)
    return kt.Algorithm("decoding", inputs=inputs, outputs=[o])


rng = np.random.default_rng(0)
queries = rng.standard_normal((3, 2, 4, 64), dtype=np.float32)
keys, values = rng.standard_normal((2, 3, PAGES, SLOTS, 2, 64), dtype=np.float32)
lengths = np.array(LENGTHS, np.int32)


def check(found: np.ndarray, lengths: list[int]) -> None:
    for at, count in enumerate(lengths):
        own_keys, own_values = (x[at].reshape(-1, 2, 64)[:count] for x in (keys, values))
        weights = np.exp(np.einsum("grd,jgd->grj", queries[at], own_keys, dtype=float) / 8)
        wanted = np.einsum("grj,jgd->grd", weights / weights.sum(2, keepdims=True), own_values)
        np.testing.assert_allclose(found[at], wanted, atol=1e-5)


# Step 1: each sequence has a full cache of its own.
k, v = kt.Input("k", b, p, s, g, d), kt.Input("v", b, p, s, g, d)
dot = kt.sum(d, q[b, g, r, d] * k[b, p, s, g, d])
full = decoding([q, k, v], dot, v[b, p, s, g, d])
check(kt.compile(full)(queries, keys, values), [PAGES * SLOTS] * 3)

# Step 2: the sequences have different lengths. The mask is on data, so the kernel tests it as it
# runs, and skips each block that it hides.
ragged = decoding([q, k, v, length], kt.select(is_written, dot, -kt.inf), v[b, p, s, g, d])
check(kt.compile(ragged)(queries, keys, values, lengths), LENGTHS)

# Step 3: the sequences share one pool, and a table says which of its n pages each one has. Only
# the page is indirect, so the kernel moves whole pages.
k, v = kt.Input("k", n, s, g, d), kt.Input("v", n, s, g, d)
table = kt.Input("table", b, p, dtype="int32")
score = kt.select(is_written, kt.sum(d, q[b, g, r, d] * k[table[b, p], s, g, d]), -kt.inf)
paged = decoding([q, k, v, length, table], score, v[table[b, p], s, g, d])

pages = rng.permutation(3 * PAGES).astype(np.int32).reshape(3, PAGES)
key_pool, value_pool = np.empty((2, 3 * PAGES, SLOTS, 2, 64), np.float32)
key_pool[pages], value_pool[pages] = keys, values
arrays = queries, key_pool, value_pool, lengths, pages
check(kt.compile(paged)(*arrays), LENGTHS)

# Step 4: a real table has -1 where no page is allotted, and a slot that was never written may hold
# NaN. A select already discards those keys. The values need one too, since 0 * NaN is NaN.
for at, count in enumerate(LENGTHS):
    pages[at, (count + SLOTS - 1) // SLOTS :] = -1
    for pool in key_pool, value_pool:
        pool[pages[at, count // SLOTS], count % SLOTS :] = np.nan
value = kt.select(is_written, v[table[b, p], s, g, d], 0)
safe = decoding([q, k, v, length, table], score, value)
check(kt.compile(safe)(*arrays), LENGTHS)

# Step 5: on a mesh, cut the pages of each sequence across tiles. The compiler merges their partial
# softmaxes, as flash decoding does.
mesh = kt.Machine("dojo", mesh=(2, 2))
split = kt.Schedule(safe).distribute(g, kt.Rows).distribute(p, kt.Cols).tile(p, 4)
sizes = {"b": 3, "g": 2, "r": 4, "d": 64, "n": 3 * PAGES, "p": PAGES, "s": SLOTS}
print(kt.lower(safe, mesh, split, sizes=sizes, dtype="f32"))
check(kt.compile(safe, mesh, split)(*arrays), LENGTHS)

# The ready call is this formula, with FlashAttention's layout for the queries and its options.
ready = kt.paged_attention(queries.reshape(3, 1, 8, 64), key_pool, value_pool, lengths, pages)
check(ready.reshape(queries.shape), LENGTHS)
print("all five steps are right")
