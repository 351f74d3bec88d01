"""argmax, argmin, top and argtop, against NumPy and PyTorch."""

import kintile as kt
import numpy as np
import pytest
import torch
from exported import Exported
from formulas import assert_close, normal, one_func
from ml_dtypes import bfloat16

i, j, d = kt.dims("i j d")


def selections(count, dtype=None):
    r = kt.Dim("r", size=count)
    z = kt.Input("z", i, j, dtype=dtype)
    most, least, value, where = (kt.Func(name) for name in ("most", "least", "value", "where"))
    most[i], least[i] = kt.argmax(j, z[i, j]), kt.argmin(j, z[i, j])
    value[i, r], where[i, r] = kt.top(j, r, z[i, j]), kt.argtop(j, r, z[i, j])
    return kt.Algorithm("choose", inputs=[z], outputs=[most, least, value, where])


def by_sorting(z, count):
    wide = z.astype("d" if z.dtype.kind in "fV" else "int64")
    where = torch.from_numpy(wide).sort(descending=True, stable=True).indices[:, :count].numpy()
    return [wide.argmax(1), wide.argmin(1), np.take_along_axis(wide, where, 1), where]


def assert_equal(found, wanted):
    for ours, theirs in zip(found, wanted, strict=True):
        np.testing.assert_array_equal(ours.astype(theirs.dtype), theirs)


def awkward(length):
    """Rows with ties, in order, in reverse order, constant, and with special values."""
    z = normal(8, length)
    z[1], z[2], z[3], z[4] = z[1].round(), np.sort(z[2]), -np.sort(z[3]), -np.inf
    z[5, ::2], z[5, 1::2] = -0.0, 0.0
    z[6, length // 2 :: 7], z[6, 0] = np.nan, np.inf
    z[7, length // 3 :: 5] = -np.float32(np.nan)
    return z


@pytest.mark.parametrize(("length", "count"), [(1, 1), (37, 37), (1000, 5), (40_003, 300)])
def test_ties_go_in_order_and_a_nan_wins(machine, length, count):
    z = awkward(length)
    assert_equal(kt.compile(selections(count), machine)(z), by_sorting(z, count))


def test_the_reference_and_exported_c_select_alike():
    z, algorithm = awkward(500), selections(9)
    wanted = by_sorting(z, 9)
    assert_equal(kt.reference(algorithm)(z), wanted)
    exported = Exported(algorithm, sizes=dict(i=2, j=20_000))
    assert_equal(exported(z, like=wanted), wanted)
    short = z[:, :8].copy()
    assert exported.run([short], [(x.shape, x.dtype) for x in wanted])[0] == 1


@pytest.mark.parametrize("dtype", [bfloat16, "int8", "int32", "int64", bool])
def test_terms_of_other_types(dtype):
    scale = {"int32": 2.0**28, "int64": 2.0**60, "int8": 30}.get(dtype, 1)
    z = (normal(3, 90) * scale).round().astype(dtype)
    z[0, 7] = z[0, 50] = z.max()
    assert_equal(kt.compile(selections(6, dtype))(z), by_sorting(z, 6))


@pytest.mark.parametrize("block", [3, 64])
def test_blocks_and_tiles_with_fewer_terms_than_ranks_merge(machine, block):
    z, algorithm = awkward(203), selections(20)
    schedule = kt.Schedule(algorithm).distribute(j, kt.Tiles).tile(j, block)
    assert_equal(kt.compile(algorithm, machine, schedule)(z), by_sorting(z, 20))


def test_sampling_stores_no_logits(machine):
    x, w, r = kt.Input("x", i, d), kt.Input("w", j, d), kt.Dim("r", size=4)
    z, best, few = kt.Func("z"), kt.Func("best"), kt.Func("few")
    z[i, j] = kt.sum(d, x[i, d] * w[j, d])
    best[i], few[i, r] = kt.argmax(j, z[i, j]), kt.argtop(j, r, z[i, j])
    algorithm = kt.Algorithm("sample", inputs=[x, w], outputs=[best, few])
    assert "store z" not in kt.lower(algorithm, machine, None, dict(i=8, j=32_000, d=512))
    # Whole numbers, so that no rounding changes the order.
    rows, words = (normal(n, 24).round() for n in (5, 3001))
    most, _, _, where = by_sorting(rows @ words.T, 4)
    assert_equal(kt.compile(algorithm, machine)(rows, words), [most, where])


def test_a_threshold_is_the_last_rank():
    z, r, kept = kt.Input("z", i, j), kt.Dim("r", size=50), kt.Func("kept")
    kept[i, r] = kt.top(j, r, z[i, j])
    filtered = one_func("filter", [z], (i, j), kt.select(z[i, j] >= kept[i, 49], z[i, j], -9))
    x = normal(3, 700)
    wanted = np.where(x >= np.sort(x)[:, -50, None], x, -9)
    np.testing.assert_array_equal(kt.compile(filtered)(x), wanted)


def test_the_gradient_of_top_goes_to_the_chosen_terms(machine):
    z, r = kt.Input("z", i, j), kt.Dim("r", size=7)
    algorithm = one_func("chosen", [z], (i, r), kt.top(j, r, z[i, j] * z[i, j]))
    x, cotangent = torch.tensor(normal(4, 300), requires_grad=True), normal(4, 7)
    (x * x).topk(7).values.backward(torch.from_numpy(cotangent))
    assert_close(kt.compile(kt.grad(algorithm), machine)(normal(4, 300), cotangent), x.grad)


def test_errors():
    z, r = kt.Input("z", i, j), kt.Dim("r", size=5)
    with pytest.raises(ValueError, match=r"r\.size <= j\.size"):
        kt.compile(selections(5))(normal(2, 4))
    with pytest.raises(ValueError, match=r"1 <= j\.size"):
        kt.compile(one_func("best", [z], i, kt.argmax(j, z[i, j])))(normal(2, 0))
    with pytest.raises(TypeError, match="argmax runs along one Dim, not tuple"):
        kt.argmax((i, j), z[i, j])
    with pytest.raises(TypeError, match="the rank of top is a Dim with a size"):
        kt.top(j, 5, z[i, j])
    with pytest.raises(ValueError, match="argtop needs two dims, but names 'j' twice"):
        kt.argtop(j, j, z[i, j])
    with pytest.raises(ValueError, match="the term of top cannot depend on its rank 'r'"):
        kt.top(j, r, z[i, j] + r)
