"""The kernels that serving and training systems ship, each as a user would write it."""

import kintile as kt

a, b, d, e, f, g, h, i, j, k, n, p, r, s, t, x = kt.dims("a b d e f g h i j k n p r s t x")
GROUP = 128


def attend(
    rows: tuple[kt.Dim, ...], keys: tuple[kt.Dim, ...], score: kt.Expr, value: kt.Expr
) -> kt.Func:
    scores, top, total, out = (kt.Func(name) for name in ("scores", "top", "total", "out"))
    scores[*rows, *keys] = score
    top[rows] = kt.max(keys, scores[*rows, *keys])
    weight = kt.exp(scores[*rows, *keys] - top[rows])
    total[rows] = kt.sum(keys, weight)
    out[*rows, e] = kt.sum(keys, weight / total[rows] * value)
    return out


def paged_decoding() -> kt.Algorithm:
    q, key, value = kt.Input("q", b, g, r, d), kt.Input("k", n, g, s, d), kt.Input("v", n, g, s, e)
    table, length = kt.Input("table", b, p, dtype="int32"), kt.Input("length", b, dtype="int32")
    dot = kt.sum(d, q[b, g, r, d] * key[table[b, p], g, s, d]) * kt.rsqrt(d.size)
    score = kt.select(p * s.size + s < length[b], dot, -kt.inf)
    out = attend((b, g, r), (p, s), score, value[table[b, p], g, s, e])
    return kt.Algorithm("paged", inputs=[q, key, value, table, length], outputs=[out])


def packed_documents() -> kt.Algorithm:
    q, key, value = kt.Input("q", h, i, d), kt.Input("k", h, j, d), kt.Input("v", h, j, e)
    doc = kt.Input("doc", i, dtype="int32")
    dot = kt.sum(d, q[h, i, d] * key[h, j, d]) * kt.rsqrt(d.size)
    score = kt.select((j <= i) & (doc[i] == doc[j]), dot, -kt.inf)
    out = attend((h, i), (j,), score, value[h, j, e])
    return kt.Algorithm("packed", inputs=[q, key, value, doc], outputs=[out])


def int4_matmul() -> kt.Algorithm:
    words, groups = kt.Dim("words", size=k.size // 8), kt.Dim("groups", size=k.size // GROUP)
    rows, scale = kt.Input("x", i, k), kt.Input("scale", groups, j)
    w, y = kt.Input("w", words, j, dtype="int32"), kt.Func("y")
    nibble = (w[k // 8, j] >> 4 * (k % 8)) & 15
    y[i, j] = kt.sum(k, rows[i, k] * ((nibble - 8) * scale[k // GROUP, j]))
    whole_groups = [k.size % GROUP == 0]
    return kt.Algorithm("int4", inputs=[rows, w, scale], outputs=[y], requirements=whole_groups)


def experts() -> kt.Algorithm:
    tokens, w, gate = kt.Input("tokens", t, d), kt.Input("w", x, d, f), kt.Input("gate", t, a)
    expert, y = kt.Input("expert", t, a, dtype="int32"), kt.Func("y")
    y[t, f] = kt.sum(a, gate[t, a] * kt.sum(d, tokens[t, d] * w[expert[t, a], d, f]))
    return kt.Algorithm("experts", inputs=[tokens, w, expert, gate], outputs=[y])


def grouped_matmul() -> kt.Algorithm:
    """The caller has sorted its tokens into `n` blocks, each of one expert."""
    tokens, w, y = kt.Input("tokens", t, d), kt.Input("w", x, d, f), kt.Func("y")
    member, expert = kt.Input("member", n, i, dtype="int32"), kt.Input("expert", n, dtype="int32")
    y[n, i, f] = kt.sum(d, tokens[member[n, i], d] * w[expert[n], d, f])
    return kt.Algorithm("grouped", inputs=[tokens, w, member, expert], outputs=[y])


def latent_decoding() -> kt.Algorithm:
    """One cache serves as both keys and values, and a short rotary part adds to the scores."""
    q, cache = kt.Input("q", b, h, d), kt.Input("cache", b, j, d)
    q_rotary, k_rotary = kt.Input("q_rotary", b, h, r), kt.Input("k_rotary", b, j, r)
    score = kt.sum(d, q[b, h, d] * cache[b, j, d]) + kt.sum(
        r, q_rotary[b, h, r] * k_rotary[b, j, r]
    )
    column, o = kt.Dim("column", size=d.size), kt.Func("o")
    weight = kt.exp(score * 0.07 - kt.max(j, score * 0.07))
    o[b, h, column] = kt.sum(j, weight / kt.sum(j, weight) * cache[b, j, column])
    return kt.Algorithm("latent", inputs=[q, q_rotary, cache, k_rotary], outputs=[o])


def cache_append() -> kt.Algorithm:
    new, cache = kt.Input("new", b, g, d), kt.Input("cache", b, g, j, d)
    place, y = kt.Input("place", b, dtype="int32"), kt.Func("y")
    y[b, g, j, d] = kt.select(j == place[b], new[b, g, d], cache[b, g, j, d])
    return kt.Algorithm("append", inputs=[new, cache, place], outputs=[y])


def top(count: int) -> kt.Algorithm:
    rank = kt.Dim("rank", size=count)
    z, value, where = kt.Input("z", i, j), kt.Func("value"), kt.Func("where")
    value[i, rank] = kt.top(j, rank, z[i, j])
    where[i, rank] = kt.argtop(j, rank, z[i, j])
    return kt.Algorithm("top", inputs=[z], outputs=[value, where])


def linear_attention() -> kt.Algorithm:
    q, key, value = kt.Input("q", h, t, d), kt.Input("k", h, t, d), kt.Input("v", h, t, e)
    decay, state, out = kt.Input("decay", h, t), kt.Func("state"), kt.Func("out")
    state[h, t, d, e] = kt.recurrence(t, decay[h, t], key[h, t, d] * value[h, t, e])
    out[h, t, e] = kt.sum(d, q[h, t, d] * state[h, t, d, e])
    return kt.Algorithm("linear", inputs=[q, key, value, decay], outputs=[out])


def linear_loss() -> kt.Algorithm:
    rows, w, label = kt.Input("x", i, d), kt.Input("w", j, d), kt.Input("label", i, dtype="int64")
    z, most, total, loss = (kt.Func(name) for name in ("z", "most", "total", "loss"))
    z[i, j] = kt.sum(d, rows[i, d] * w[j, d])
    most[i] = kt.max(j, z[i, j])
    total[i] = kt.sum(j, kt.exp(z[i, j] - most[i]))
    loss[i] = most[i] + kt.log(total[i]) - kt.sum(d, rows[i, d] * w[label[i], d])
    return kt.Algorithm("loss", inputs=[rows, w, label], outputs=[loss])
