"""Sums that are long, and sums that depend on another over several dims."""

import kintile as kt
import numpy as np
import pytest
from formulas import assert_close, normal, one_func, softmax

i, j, p, s = kt.dims("i j p s")


def assert_as_exact_as_pytorch(found, values, axes):
    """Within four times its error. Added in order, these sums are off by thousands of times it."""
    import torch

    exact = values.sum(axes, "d")
    theirs = torch.from_numpy(values).sum(axes).numpy()
    assert abs(found / exact - 1).max() <= 4 * max(abs(theirs / exact - 1).max(), 2**-24)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("shape", [(2_000_000, 3), (4096, 300)])
@pytest.mark.parametrize("block", ["default", 7, 1000, 2**21])
def test_a_long_sum_keeps_its_digits(shape, order, block):
    x = kt.Input("x", i, j)
    algorithm = one_func("columns", [x], j, kt.sum(i, x[i, j]))
    schedule = block if block == "default" else kt.Schedule(algorithm).tile(i, block)
    values = np.full(shape, 0.3, "f", order) * np.linspace(1, 2, shape[1], dtype="f")
    assert_as_exact_as_pytorch(kt.compile(algorithm, None, schedule)(values), values, 0)


@pytest.mark.parametrize("block", [None, 50])
def test_a_long_sum_on_a_mesh(mesh, block):
    x = kt.Input("x", i, j)
    algorithm = one_func("columns", [x], j, kt.sum(i, x[i, j]))
    schedule = kt.Schedule(algorithm).distribute(i, kt.Tiles).tile(i, block)
    values = np.full((2_000_000, 3), 0.3, "f")
    found = kt.compile(algorithm, mesh, schedule)(values)
    assert_as_exact_as_pytorch(found, values, 0)


def test_a_long_sum_over_several_dims():
    x = kt.Input("x", p, j, s)
    algorithm = one_func("channels", [x], j, kt.sum((p, s), x[p, j, s]))
    values = np.full((100_000, 2, 5), 0.3, "f")
    for schedule in None, kt.Schedule(algorithm).tile(j, 1):
        assert_as_exact_as_pytorch(kt.compile(algorithm, None, schedule)(values), values, (0, 2))


def test_a_long_online_sum():
    x = normal(1, 3_000_000)
    schedule = kt.Schedule(kt.kernels.softmax()).tile("j", 40)
    assert kt.softmax(x, schedule=schedule).sum(dtype="d") == pytest.approx(1, abs=1e-6)


def test_a_long_sum_of_infinities_and_zeros(machine):
    x = kt.Input("x", i, j)
    algorithm = one_func("columns", [x], j, kt.sum(i, x[i, j]))
    values = np.zeros((20_000, 6), "f")
    values[100, :5] = np.inf, np.inf, np.nan, 1, 3e38
    values[9000, :5] = 1, -np.inf, 1, -1, 3e38
    found = kt.compile(algorithm, machine, kt.Schedule(algorithm).tile(i, 64))(values)
    np.testing.assert_array_equal(found, [np.inf, np.nan, np.nan, 0, np.inf, 0])


def test_given_block_sizes_fit_though_a_carry_would_not():
    x = kt.Input("x", i, j)
    algorithm = one_func("columns", [x], j, kt.sum(i, x[i, j]))
    schedule = kt.Schedule(algorithm).tile(i, 1).fetch(x, buffers=1)

    def lowered(sram_bytes):
        chip = kt.Machine("dojo", (1, 1), sram_bytes=sram_bytes)
        return kt.lower(algorithm, chip, schedule, dict(i=20_000, j=1024), "f32")

    assert "compensated" in lowered(3 * 4096)
    assert "compensated" not in lowered(2 * 4096)


CUTS = {
    "outer": lambda start: start.tile(p, 2),
    "inner": lambda start: start.tile(s, 1),
    "both": lambda start: start.tile(s, 1).tile(p, 3),
    "spread": lambda start: start.distribute(p, kt.Rows).distribute(s, kt.Cols),
    "rotated": lambda start: start.tile(p, 2).rotate(p, kt.Cols),
}


@pytest.mark.parametrize("cut", CUTS)
def test_an_online_sum_over_two_dims(machine, cut):
    x = kt.Input("x", p, s)
    values = np.array([[0, 0], [0, 0], [1, 1], [1, 1]], "f")
    centred = x[p, s] - kt.sum((p, s), x[p, s]) / 8
    shifted = x[p, s] - kt.max((p, s), x[p, s])
    for term, wanted in (kt.exp(shifted), 4 + 4 / np.e), (centred * centred, 2):
        algorithm = one_func("online", [x], (), kt.sum((p, s), term))
        kernel = kt.compile(algorithm, machine, CUTS[cut](kt.Schedule(algorithm)))
        assert kernel(values) == pytest.approx(wanted, rel=1e-6)


@pytest.mark.parametrize("preset", ["host", "dojo", "wormhole"])
def test_paged_attention(preset):
    b, h, n, d, e = kt.dims("b h n d e")
    q, k, v = kt.Input("q", b, h, d), kt.Input("k", n, s, d), kt.Input("v", n, s, e)
    table, length = kt.Input("table", b, p, dtype="int32"), kt.Input("length", b, dtype="int32")
    dot = kt.sum(d, q[b, h, d] * k[table[b, p], s, d])
    score = kt.select(p * s.size + s < length[b], dot, -kt.inf)
    weight = kt.exp(score - kt.max((p, s), score))
    mean = kt.sum((p, s), weight / kt.sum((p, s), weight) * v[table[b, p], s, e])
    algorithm = one_func("paged", [q, k, v, table, length], (b, h, e), mean)

    queries, keys, values = normal(2, 4, 32) / 4, normal(256, 16, 32), normal(256, 16, 24)
    pages = np.random.default_rng(0).permutation(256).reshape(2, 128).astype("int32")
    lengths = np.array([2000, 1037], "int32")
    wanted = [
        softmax(query @ keys[own].reshape(-1, 32)[:end].T) @ values[own].reshape(-1, 24)[:end]
        for query, own, end in zip(queries.astype("d"), pages, lengths, strict=True)
    ]
    for schedule in None, kt.Schedule(algorithm).tile(p, 5):
        kernel = kt.compile(algorithm, kt.Machine(preset), schedule)
        assert_close(kernel(queries, keys, values, pages, lengths), wanted)


def test_a_shift_between_the_extremes_does_not_overflow(machine):
    x = kt.Input("x", j)
    values = np.linspace(-60, 60, 100, dtype="f")
    for sign in 1, -1:
        middle = (kt.min(j, x[j]) + kt.max(j, x[j])) / 2
        algorithm = one_func("centred", [x], (), kt.sum(j, kt.exp(sign * (x[j] - middle))))
        kernel = kt.compile(algorithm, machine, kt.Schedule(algorithm).tile(j, 8))
        assert kernel(values) == pytest.approx(np.exp(values.astype("d")).sum(), rel=1e-5)
