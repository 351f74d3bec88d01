"""cumsum, cummax, cummin and recurrence, against NumPy and PyTorch."""

import kintile as kt
import numpy as np
import pytest
import torch
from exported import Exported
from formulas import assert_close, normal, one_func

h, t, d, e = kt.dims("h t d e")
SCANS = {kt.cumsum: np.add, kt.cummax: np.maximum, kt.cummin: np.minimum}


def every_scan(reverse, dtype=None):
    x, outputs = kt.Input("x", h, t, dtype=dtype), [kt.Func(f"y{at}") for at in range(3)]
    for y, scan in zip(outputs, SCANS, strict=True):
        y[h, t] = scan(t, x[h, t], reverse=reverse)
    return kt.Algorithm("scans", inputs=[x], outputs=outputs)


def accumulated(x, reverse):
    order = slice(None, None, -1 if reverse else 1)
    return [function.accumulate(x[:, order], 1)[:, order] for function in SCANS.values()]


# Empty; within a chunk; whole chunks; a short last chunk; chunks of chunks.
@pytest.mark.parametrize("length", [0, 50, 192, 203, 17_001])
@pytest.mark.parametrize("reverse", [False, True])
def test_running_totals_and_extremes(length, reverse):
    x = normal(3, length)
    x[1, length // 2 :: 1000], x[2, length // 3 :: 1000] = np.nan, np.inf
    found = kt.compile(every_scan(reverse))(x)
    for ours, theirs in zip(found, accumulated(x.astype("d"), reverse), strict=True):
        assert_close(ours, theirs, 1e-6)


def test_integers_are_exact_in_every_back_end(mesh):
    x = np.random.default_rng(0).integers(-(2**55), 2**55, (2, 203))
    algorithm, wanted = every_scan(True, "int64"), accumulated(x, True)
    across = kt.Schedule(algorithm).distribute(t, kt.Tiles)
    for found in (
        kt.reference(algorithm)(x),
        kt.compile(algorithm)(x),
        kt.compile(algorithm, mesh, across)(x),
        Exported(algorithm, sizes=dict(h=4, t=1024))(x, like=wanted),
    ):
        np.testing.assert_array_equal(found, wanted)


def test_the_work_is_linear(mesh):
    short, long = (
        kt.estimate(every_scan(False), mesh, None, dict(h=4, t=length)).cycles
        for length in (1 << 16, 1 << 20)
    )
    assert long < 20 * short


def linear_attention(decay_dims, reverse=False):
    q, k, v = kt.Input("q", h, t, d), kt.Input("k", h, t, d), kt.Input("v", h, t, e)
    decay, first = kt.Input("decay", *decay_dims), kt.Input("first", h, d, e)
    state, o, last = kt.Func("state"), kt.Func("o"), kt.Func("last")
    term = k[h, t, d] * v[h, t, e]
    state[h, t, d, e] = kt.recurrence(t, decay[decay_dims], term, first[h, d, e], reverse)
    o[h, t, e] = kt.sum(d, q[h, t, d] * state[h, t, d, e])
    last[h, d, e] = state[h, 0 if reverse else t.size - 1, d, e]
    return kt.Algorithm("linear", inputs=[q, k, v, decay, first], outputs=[o, last])


def step_by_step(q, k, v, decay, state, reverse=False):
    rows = {}
    for step in range(q.shape[1])[:: -1 if reverse else 1]:
        factor = decay[:, step].reshape(len(q), -1, 1)
        state = factor * state + k[:, step, :, None] * v[:, step, None]
        rows[step] = (q[:, step, :, None] * state).sum(1)
    return torch.stack([rows[step] for step in sorted(rows)], 1), state


def linear_inputs(length, decay_dims):
    # Decays of zero and below rule out a form that takes logarithms or divides.
    decay = np.cos(normal(*(2, length, 5)[: len(decay_dims)]) / 3)
    decay[0, length // 2], decay[1, length // 3] = 0, -0.9
    q, k = normal(2, 2, length, 5)
    return [q, k, normal(2, length, 7), decay, normal(2, 5, 7)]


def leaves(arrays):
    return [torch.tensor(array, dtype=torch.float64, requires_grad=True) for array in arrays]


@pytest.mark.parametrize(
    ("length", "decay_dims", "reverse"),
    [(30, (h, t), False), (192, (h, t), True), (203, (h, t), False), (130, (h, t, d), False)],
)
def test_linear_attention_and_its_gradients(length, decay_dims, reverse):
    algorithm, arrays = linear_attention(decay_dims, reverse), linear_inputs(length, decay_dims)
    inputs = leaves(arrays)
    wanted = step_by_step(*inputs, reverse)
    for ours, theirs in zip(kt.compile(algorithm)(*arrays), wanted, strict=True):
        assert_close(ours, theirs.detach())
    cotangents = [normal(*result.shape, seed=1) for result in wanted]
    gradients = torch.autograd.grad(wanted, inputs, [torch.tensor(x) for x in cotangents])
    found = kt.compile(kt.grad(algorithm))(*arrays, *cotangents)
    for ours, theirs in zip(found, gradients, strict=True):
        assert_close(ours, theirs)


def test_a_recurrence_becomes_contractions_and_stores_no_state(mesh):
    algorithm, sizes = linear_attention((h, t)), dict(h=8, t=4096, d=64, e=64)
    text = kt.lower(algorithm, mesh, None, sizes)
    assert "contract(t.source" in text
    assert "store state(" not in text
    every_state = 2 * np.prod(list(sizes.values()))
    assert kt.estimate(algorithm, mesh, None, sizes, "bf16").dram_bytes < every_state / 3


def test_exported_linear_attention_takes_any_length():
    exported = Exported(linear_attention((h, t)), sizes=dict(h=2, t=256, d=16, e=16))
    for length in 1, 64, 150:
        arrays = linear_inputs(length, (h, t))
        wanted = [x.detach().numpy() for x in step_by_step(*leaves(arrays))]
        for ours, theirs in zip(exported(*arrays, like=wanted), wanted, strict=True):
            assert_close(ours, theirs)


def test_gradients_of_scans_are_pytorchs():
    x, cotangents = normal(3, 150).round(1), normal(3, 3, 150)
    (leaf,) = leaves([x])
    results = leaf.cumsum(1), leaf.cummax(1).values, leaf.cummin(1).values
    (wanted,) = torch.autograd.grad(results, leaf, list(torch.tensor(cotangents)))
    assert_close(kt.compile(kt.grad(every_scan(False)))(x, *cotangents), wanted)


def test_an_infinity_does_not_reach_earlier_steps():
    x, decay = kt.Input("x", t), kt.Input("decay", t)
    kernel = kt.compile(one_func("filter", [x, decay], t, kt.recurrence(t, decay[t], x[t])))
    ones, spiked = np.ones(200, "f"), np.ones(200, "f")
    spiked[100] = np.inf
    wanted = np.append(np.arange(1, 101), np.full(100, np.inf))
    np.testing.assert_array_equal(kernel(spiked, ones), wanted)


def test_errors():
    x = kt.Input("x", h, t)
    with pytest.raises(TypeError, match="cumsum runs along one Dim, not tuple"):
        kt.cumsum((h, t), x[h, t])
    with pytest.raises(ValueError, match="stands before the first 't', so it cannot depend on"):
        kt.recurrence(t, 0.5, x[h, t], initial=x[h, t])
    with pytest.raises(ValueError, match="'t'"):
        one_func("lost", [x], h, kt.cumsum(t, x[h, t]))
