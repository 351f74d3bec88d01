"""Drawn JAX programs, whose views and reductions meet the passes in ways that no model does."""

import operator
import random

import jax
import jax.numpy as jnp
import kintile as kt
import numpy as np
import pytest
from formulas import normal
from jax import lax


def reshaped(draw, x, axis, pool):
    shape, left = [], x.size
    for _ in range(draw.randint(0, 3)):
        shape.append(draw.choice([size for size in range(1, 50) if left % size == 0]))
        left //= shape[-1]
    return x.reshape(*shape, left)


def reduced(draw, x, axis, pool):
    total = draw.choice([jnp.sum, jnp.max, jnp.mean])(x, axis, keepdims=True)
    return x - total if draw.random() < 0.6 else total


def multiplied(draw, x, axis, pool):
    size = x.shape[axis]
    others = [(y, at) for y in pool for at in range(y.ndim) if y.shape[at] == size]
    others = [
        (y, at) for y, at in others if x.size * y.size < 40_000 * size**2 and x.ndim + y.ndim < 7
    ]
    if not others:
        return x
    y, other = draw.choice(others)
    pairs = np.argwhere(np.equal.outer(x.shape, y.shape)).tolist()
    batch = [pair for pair in pairs if pair[0] != axis and pair[1] != other][: draw.randint(0, 1)]
    axes = ([axis], [other]), ([a for a, _ in batch], [b for _, b in batch])
    return lax.dot_general(x, y, axes) / size


def combined(draw, x, axis, pool):
    other = draw.choice([y for y in pool if y.size == x.size]).reshape(x.shape)
    return draw.choice([operator.add, operator.mul, operator.sub])(x, other)


def sliced(draw, x, axis, pool):
    start = draw.randrange(x.shape[axis])
    return lax.slice_in_dim(
        x, start, draw.randint(start + 1, x.shape[axis]), draw.randint(1, 2), axis
    )


STEPS = [
    *[reshaped, reduced, multiplied, combined] * 2,
    sliced,
    lambda draw, x, axis, pool: draw.choice([jnp.tanh, jnp.sin, jax.nn.relu])(x),
    lambda draw, x, axis, pool: x.transpose(draw.sample(range(x.ndim), x.ndim)),
    lambda draw, x, axis, pool: jax.nn.softmax(x, axis),
    lambda draw, x, axis, pool: jnp.flip(x, axis),
    lambda draw, x, axis, pool: jnp.cumsum(x, axis) / x.shape[axis],
    lambda draw, x, axis, pool: jnp.concatenate([x, *[-x] * draw.randint(1, 2)], axis),
]
MACHINES = [
    kt.Machine("host"),
    kt.Machine("dojo", (2, 3), sram_bytes=16 << 10),
    kt.Machine("tpu-v4", (2, 2, 2)),
]


@pytest.mark.parametrize("seed", range(24))
def test_a_drawn_program_agrees_with_xla(seed):
    def program(*arrays):
        draw, pool = random.Random(seed), list(arrays)
        for _ in range(draw.randint(4, 14)):
            x = pool[-1] if draw.random() < 0.7 else draw.choice(pool)
            pool.append(jnp.atleast_1d(draw.choice(STEPS)(draw, x, draw.randrange(x.ndim), pool)))
        return pool[-1], draw.choice(pool)

    def gradient(*arrays):
        return jax.grad(lambda *x: sum(jnp.sin(y).sum() for y in program(*x)), (0, 1, 2))(*arrays)

    draw = random.Random(-seed)
    sizes = draw.sample([1, 2, 3, 4, 6, 12, 20], 3)
    shapes = [draw.choices(sizes, k=draw.randint(1, 3)) for _ in range(3)]
    arrays = [jnp.asarray(normal(*shape, seed=at)) for at, shape in enumerate(shapes)]
    function = gradient if seed % 2 else program
    found = kt.compile(kt.capture(function, *arrays), MACHINES[seed % 3])(*arrays)
    for ours, theirs in zip(found, jax.jit(function)(*arrays), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-4 * max(np.abs(theirs).max(), 1))
