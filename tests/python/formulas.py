"""The ready kernels in float64 NumPy, and test data."""

import math

import kintile as kt
import numpy as np


def normal(*shape, seed=0, dtype="f"):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def assert_close(found, wanted, tolerance=2e-5):
    wanted = np.asarray(wanted, "d")
    assert found.shape == wanted.shape
    scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=0) or 1
    np.testing.assert_allclose(np.asarray(found, "d"), wanted, rtol=0, atol=tolerance * scale)


def softmax(x, axis=-1):
    x = np.asarray(x, "d")
    with np.errstate(invalid="ignore"):
        weights = np.exp(x - x.max(axis, keepdims=True))
    return weights / weights.sum(axis, keepdims=True)


def attention(q, k, v, mask=None, causal=False, scale=None, window=None, softcap=None):
    q, k, v = (np.asarray(x, "d") for x in (q, k, v))
    k, v = (x.repeat(q.shape[-3] // x.shape[-3], -3) for x in (k, v))
    with np.errstate(invalid="ignore"):
        scores = q @ k.swapaxes(-1, -2) * (q.shape[-1] ** -0.5 if scale is None else scale)
        if softcap:
            scores = softcap * np.tanh(scores / softcap)
        if mask is not None:
            scores = np.where(mask, scores, -np.inf) if mask.dtype == bool else scores + mask
        query, key = np.ogrid[: q.shape[-2], : k.shape[-2]]
        if causal == "bottom_right":
            query = query + k.shape[-2] - q.shape[-2]
        if causal:
            scores = np.where(key <= query, scores, -np.inf)
        if window:
            scores = np.where(abs(query - key) < window, scores, -np.inf)
        return np.where(scores.max(-1, keepdims=True) == -np.inf, 0, softmax(scores) @ v)


def gelu(x):
    return 0.5 * x * (1 + np.vectorize(math.erf)(x / math.sqrt(2)))


def mlp(x, w1, w2):
    return gelu(x.astype("d") @ w1) @ w2


def textbook_attention(change_score=None, inputs=()):
    """Attention on matrices. `change_score(score, i, j)` makes a variant."""
    i, j, d, e = kt.dims("i j d e")
    q, k, v = kt.Input("q", i, d), kt.Input("k", j, d), kt.Input("v", j, e)
    s, m, p, l, o = (kt.Func(name) for name in "smplo")
    score = kt.sum(d, q[i, d] * k[j, d]) * kt.rsqrt(d.size)
    s[i, j] = change_score(score, i, j) if change_score else score
    m[i] = kt.max(j, s[i, j])
    p[i, j] = kt.exp(s[i, j] - m[i])
    l[i] = kt.sum(j, p[i, j])
    o[i, e] = kt.sum(j, p[i, j] / l[i] * v[j, e])
    return kt.Algorithm("attention", inputs=[q, k, v, *inputs], outputs=[o])


def one_func(name, inputs, dims, value):
    """An algorithm whose only Func is `y[dims] = value`."""
    y = kt.Func("y")
    y[dims] = value
    return kt.Algorithm(name, inputs=inputs, outputs=[y])


def elementwise(function, *arrays):
    (i,) = kt.dims("i")
    inputs = [kt.Input(f"x{at}", i, dtype=array.dtype) for at, array in enumerate(arrays)]
    return kt.compile(one_func("map", inputs, i, function(*(x[i] for x in inputs))))(*arrays)


def as_tuple(result):
    return result if isinstance(result, tuple) else (result,)


def assert_slopes_match(algorithm, arrays, gradients_of, tolerance=2e-4, step=1e-6, **params):
    """Each gradient, along drawn directions, against central differences of the reference."""
    rng = np.random.default_rng(0)
    reference = kt.reference(algorithm)
    floats = [at for at, array in enumerate(arrays) if array.dtype.kind == "f"]
    wide = [array.astype("d") if at in floats else array for at, array in enumerate(arrays)]
    outputs = as_tuple(reference(*wide, **params))
    cotangents = [rng.uniform(-1, 1, output.shape).astype("f") for output in outputs]

    def loss(at, change):
        moved = [array + change if own == at else array for own, array in enumerate(wide)]
        results = zip(as_tuple(reference(*moved, **params)), cotangents, strict=True)
        return sum((result * cotangent).sum() for result, cotangent in results)

    gradients = as_tuple(gradients_of(*arrays, *cotangents, **params))
    for at, gradient in zip(floats, gradients, strict=True):
        assert gradient.shape == arrays[at].shape
        for _ in range(2):
            direction = rng.uniform(-1, 1, gradient.shape)
            slope = (loss(at, step * direction) - loss(at, -step * direction)) / (2 * step)
            terms = gradient * direction
            scale = 1 + np.sqrt((terms**2).sum())
            assert abs(terms.sum() - slope) < tolerance * scale, f"input {at} of {algorithm}"
