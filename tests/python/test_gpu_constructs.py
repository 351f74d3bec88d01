"""Selections, scans, 8-bit types, masks on data and updates, in modules for a GPU."""

import kintile as kt
import ml_dtypes
import numpy as np
import pytest
import torch
from emitted import DEVICE, Emitted
from formulas import assert_close, normal, one_func
from test_scans import (
    accumulated,
    every_scan,
    leaves,
    linear_attention,
    linear_inputs,
    step_by_step,
)
from test_selections import assert_equal, awkward, by_sorting, selections

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
h, i, j, k, t, d = kt.dims("h i j k t d")


@pytest.mark.parametrize("is_split", [False, True])
def test_selections_merge_over_blocks_and_parts(is_split):
    z, algorithm = awkward(150), selections(5)
    schedule = kt.Schedule(algorithm).tile(i, 8).tile(j, 64)
    schedule = schedule.distribute(j, kt.Tiles) if is_split else schedule
    assert_equal(Emitted(algorithm, schedule, dict(i=8, j=150))(z), by_sorting(z, 5))


@pytest.mark.parametrize("reverse", [False, True])
def test_one_module_scans_any_length(reverse):
    module = Emitted(every_scan(reverse), sizes=dict(h=3, t=64))
    for length in 1, 203:
        x = normal(3, length)
        x[1, length // 2] = np.nan
        for ours, theirs in zip(module(x), accumulated(x.astype("d"), reverse), strict=True):
            assert_close(ours, theirs, 1e-6)
    with pytest.raises(ValueError, match="which a program holds whole, is at most 4096"):
        module(normal(1, 300_000))


def test_linear_attention():
    arrays = linear_inputs(100, (h, t))
    module = Emitted(linear_attention((h, t)), sizes=dict(h=2, t=128, d=16, e=16))
    for ours, theirs in zip(module(*arrays), step_by_step(*leaves(arrays)), strict=True):
        assert_close(ours, theirs.detach())


@pytest.mark.parametrize(("name", "kind"), [("f8e4m3", "float8_e4m3fn"), ("f8e5m2", "float8_e5m2")])
def test_byte_floats_convert_as_ml_dtypes_does(name, kind):
    codes = np.arange(256, dtype="B").view(getattr(ml_dtypes, kind))
    narrow, wide = kt.Input("narrow", i, dtype=name), kt.Input("wide", j)
    up, down = kt.Func("up"), kt.Func("down")
    up[i], down[j] = kt.cast(narrow[i], "f32"), kt.cast(wide[j], name)
    values = codes.astype("f")
    x = np.concatenate([values, (values[1:] + values[:-1]) / 2, values * 1.01, [1e30, -np.inf]])
    found = Emitted(kt.Algorithm("both", [narrow, wide], [up, down]), sizes=dict(i=256, j=1024))(
        codes, x.astype("f")
    )
    wanted = (x.clip(-448, 448) if name == "f8e4m3" else x).astype(codes.dtype)
    np.testing.assert_array_equal(found[0], values)
    np.testing.assert_array_equal(found[1].astype("f"), wanted.astype("f"))


def test_int8_products_are_exact():
    a, b = kt.Input("a", i, k, dtype="int8"), kt.Input("b", k, j, dtype="int8")
    module = Emitted(
        one_func("mm", [a, b], (i, j), kt.sum(k, a[i, k] * b[k, j])), sizes=dict(i=64, j=64, k=4096)
    )
    assert "_dot(" in module.text
    x, y = np.random.default_rng(0).integers(100, 128, (2, 20, 2500), dtype="b")
    np.testing.assert_array_equal(module(x, y.T)[0], x.astype("q") @ y.T.astype("q"))


@pytest.mark.parametrize("is_table", [False, True])
def test_blocks_that_data_hides_are_not_read(is_table):
    doc = kt.Input("doc", i, dtype="int32")
    table = kt.Input("table", i, j, dtype="bool")
    q, key, v = kt.Input("q", i, k), kt.Input("key", j, k), kt.Input("v", j, d)
    visible = table[i, j] if is_table else doc[i] == doc[j]
    weight = kt.select(visible, kt.exp(kt.sum(k, q[i, k] * key[j, k]) / 4), 0)
    inputs = [q, key, v, table if is_table else doc]
    algorithm = one_func("packed", inputs, (i, d), kt.sum(j, weight * v[j, d]))
    schedule = kt.Schedule(algorithm).distribute(i, kt.Tiles).tile(i, 32).tile(j, 32)
    module = Emitted(algorithm, schedule, dict(i=128, j=128, k=16, d=16))
    docs = np.repeat(np.array([0, 1, 0 if is_table else 2], "i"), [32, 64, 27])
    same, (rows, keys, values) = docs[:, None] == docs, normal(3, 123, 16)
    wanted = (np.exp(rows.astype("d") @ keys.T / 4) * same) @ values
    # A block that was read would spread these through its product.
    values[32:96] = np.nan
    (found,) = module(rows, keys, values, same if is_table else docs)
    assert_close(found[docs != 1], wanted[docs != 1])


def test_an_update_in_place():
    new, cache = kt.Input("new", h, i, d), kt.Input("cache", h, j, d)
    first = kt.Input("first", h, dtype="int32")
    is_new = (j >= first[h]) & (j < first[h] + i.size)
    value = kt.select(is_new, new[h, j - first[h], d], cache[h, j, d])
    kernel = kt.compile(one_func("append", [new, cache, first], (h, j, d), value), "h100")
    rows, wanted = torch.randn(3, 2, 4), torch.randn(3, 9, 4)
    stored = wanted.to(DEVICE, copy=True)
    kernel(
        rows.to(DEVICE),
        stored,
        torch.tensor([4, 8, -1], dtype=torch.int32, device=DEVICE),
        out=stored,
    )
    wanted[0, 4:6], wanted[1, 8], wanted[2, 0] = rows[0], rows[1, 0], rows[2, 1]
    assert torch.equal(stored.cpu(), wanted)
