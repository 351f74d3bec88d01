"""`out=x` on a `select` between new values and `x`, against NumPy."""

import kintile as kt
import numpy as np
import pytest
import torch
from formulas import normal, one_func

b, j, m, d = kt.dims("b j m d")
new, cache = kt.Input("new", b, m, d), kt.Input("cache", b, j, d)
place = kt.Input("place", b, dtype="int32")
offset, old = j - place[b], cache[b, j, d]
UPDATES = {
    "one row": (kt.select(j == place[b], new[b, 0, d], old), 1),
    "the other branch": (kt.select(place[b] != j, old, new[b, 0, d]), 1),
    "several rows": (kt.select((offset >= 0) & (offset < m.size), new[b, offset, d], old), 3),
}


def appended(rows, before, places):
    after = before.copy()
    for sequence, start in enumerate(places):
        for at, row in enumerate(rows[sequence], start):
            if 0 <= at < before.shape[1]:
                after[sequence, at] = row
    return after


def updating(formula, machine=None):
    return kt.compile(one_func("append", [new, cache, place], (b, j, d), formula), machine)


@pytest.mark.parametrize("name", UPDATES)
def test_only_what_is_written_costs(machine, name):
    formula, count = UPDATES[name]
    kernel, rows, cycles = updating(formula, machine), normal(7, 3, 8), []
    for length in 2, 50, 5000:
        places = np.array([0, 1, length - 1, length, -1, 2**31 - 1, -(2**31)], "int32")
        held = normal(7, length, 8)
        wanted = appended(rows[:, :count], held, places.tolist())
        found, report = kernel.profile(rows, held, places, out=held)
        assert found is held
        np.testing.assert_array_equal(held, wanted)
        cycles.append(report.cycles)
    if report.source == "emulated":
        assert cycles[1] == cycles[2]


def test_the_rest_is_never_touched(tmp_path):
    # A sparse file takes room only for the pages that are written.
    rows, held = normal(2, 1, 8), np.memmap(tmp_path / "cache", "f", "w+", shape=(2, 2**22, 8))
    updating(UPDATES["one row"][0])(rows, held, np.array([5, 2**22 - 1], "int32"), out=held)
    np.testing.assert_array_equal([held[0, 5], held[1, -1]], rows[:, 0])
    held.flush()
    assert (tmp_path / "cache").stat().st_blocks * 512 < held.nbytes / 16


def test_new_values_come_from_the_old_ones():
    moved = kt.select((offset >= 0) & (offset < 3), cache[b, kt.maximum(j - 1, 0), d] + old, old)
    held = normal(2, 9, 4)
    wanted = held.copy()
    wanted[:, 4:7] += held[:, 3:6]
    updating(moved)(normal(2, 1, 4), held, np.array([4, 4], "int32"), out=held)
    np.testing.assert_array_equal(held, wanted)


def test_a_condition_with_no_short_range_is_still_right():
    rows, held = normal(2, 1, 4), normal(2, 9, 4)
    wanted = np.where((np.arange(9) % 3 == 1)[:, None], rows, held)
    kernel = updating(kt.select(j % 3 == place[b], new[b, 0, d], old))
    kernel(rows, held, np.ones(2, "int32"), out=held)
    np.testing.assert_array_equal(held, wanted)


def test_a_strided_bf16_tensor():
    rows, held = torch.randn(2, 3, 4).bfloat16(), torch.randn(4, 9, 2).bfloat16().permute(2, 1, 0)
    wanted = appended(rows.float().numpy(), held.float().numpy(), [7, 2])
    updating(UPDATES["several rows"][0])(rows, held, torch.tensor([7, 2]).int(), out=held)
    np.testing.assert_array_equal(held.float(), wanted)


def test_a_failed_update_leaves_the_cache_whole():
    held = normal(2, 9, 4)
    kernel = updating(kt.select(j == place[b], new[b, place[b], d], old))
    with pytest.raises(IndexError, match="new"):
        kernel(normal(2, 3, 4), held, np.array([1, 5], "int32"), out=held)
    np.testing.assert_array_equal(held, normal(2, 9, 4))
