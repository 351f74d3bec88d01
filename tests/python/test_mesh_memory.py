"""What a tile keeps in its SRAM, how work is dealt under a mask, and routes to a crowded edge."""

import kintile as kt
import numpy as np
import pytest
from formulas import assert_close, attention, normal, softmax
from kintile import Cols, Groups, Rows, Tiles

i, j, k, n, t, x = kt.dims("i j k n t x")


def test_buffers_that_are_never_live_together_share_sram():
    a, b, first, y = kt.Input("a", i, j), kt.Input("b", i, k), kt.Func("first"), kt.Func("y")
    first[i] = kt.sum(j, a[i, j])
    y[i] = kt.max(k, kt.abs(b[i, k] - first[i]))
    algorithm = kt.Algorithm("in_turn", [a, b], [y])
    schedule = kt.Schedule(algorithm).tile(i, 16).tile(j, 512).tile(k, 512)
    block_bytes = 16 * 512 * 4
    schedule = schedule.fetch(a, buffers=2).fetch(b, buffers=2)
    arrays = normal(48, 2000), normal(48, 1700)
    machine = kt.Machine("dojo", (1, 1), sram_bytes=3 * block_bytes)
    found, report = kt.compile(algorithm, machine, schedule).profile(*arrays)
    assert 2 * block_bytes < report.sram_peak_bytes < 2.1 * block_bytes
    assert_close(found, abs(arrays[1] - arrays[0].astype("d").sum(1, keepdims=True)).max(1))


def test_a_block_that_is_on_the_tile_is_not_read_again():
    column = kt.Dim("column", size=k.size)
    q, cache, s, y = kt.Input("q", i, k), kt.Input("cache", j, k), kt.Func("s"), kt.Func("y")
    s[i, j] = kt.sum(k, q[i, k] * cache[j, k])
    weight = kt.exp(s[i, j] - kt.max(j, s[i, j]))
    y[i, column] = kt.sum(j, weight / kt.sum(j, weight) * cache[j, column])
    algorithm = kt.Algorithm("latent", [q, cache], [y])
    schedule = kt.Schedule(algorithm).distribute(j, Tiles).tile(j, 50)
    arrays = normal(4, 24), normal(700, 24)
    found, report = kt.compile(algorithm, kt.Machine("dojo", (2, 2)), schedule).profile(*arrays)
    assert report.dram_bytes == arrays[1].nbytes + 2 * arrays[0].nbytes
    assert_close(found, softmax(arrays[0].astype("d") @ arrays[1].T) @ arrays[1])


@pytest.mark.parametrize("sram_bytes", [2**20, 2**13])
def test_a_table_stays_on_the_tile_if_it_fits(sram_bytes):
    rows, w, y = kt.Input("rows", n, i, k), kt.Input("w", x, k, j), kt.Func("y")
    which = kt.Input("which", n, dtype="int32")
    y[n, i, j] = kt.sum(k, rows[n, i, k] * w[which[n], k, j])
    algorithm = kt.Algorithm("grouped", [rows, w, which], [y])
    schedule = kt.Schedule(algorithm).distribute(j, Tiles).tile(n, 1)
    arrays = normal(20, 4, 30), normal(6, 30, 40), np.arange(20, dtype="int32") * 5 % 6
    machine = kt.Machine("dojo", (1, 3), sram_bytes=sram_bytes)
    found, report = kt.compile(algorithm, machine, schedule).profile(*arrays)
    assert_close(found, arrays[0].astype("d") @ arrays[1][arrays[2]])
    weights = arrays[1].nbytes * (1 if sram_bytes == 2**20 else 20 / 6)
    assert report.dram_bytes == weights + arrays[0].nbytes + arrays[2].nbytes + found.nbytes


def test_cyclic_blocks_under_a_mask_give_equal_work():
    algorithm, machine = kt.kernels.attention(causal=True), kt.Machine("dojo", (2, 2))
    alone = kt.Schedule(algorithm).group(1, 1)
    schedule = alone.distribute(i, Groups, cyclic=True).tile(i, 64).tile(j, 64)
    arrays = [normal(1, 1, 512, 128, seed=seed) for seed in range(3)]
    found, report = kt.compile(algorithm, machine, schedule).profile(*arrays)
    assert_close(found, attention(*arrays, causal=True))
    # Each tile has 9 of the 36 blocks. Dealt in one direction, the last would have 12.
    block_cycles = 4 * 64 * 64 * 128 / 32
    assert 9 < report.cycles / block_cycles < 9.5


def test_one_causal_head_takes_little_more_than_half():
    sizes, machine = dict(h=1, i=4096, j=4096, d=64), kt.Machine("dojo", (5, 5))
    causal, full = (
        kt.emulate(kt.kernels.attention(causal=causal), machine, None, sizes).cycles
        for causal in (True, False)
    )
    assert 0.5 < causal / full < 0.58


def test_stores_do_not_queue_along_a_long_edge():
    source, y = kt.Input("source", i), kt.Func("y")
    width = kt.Dim("width", size=4096)
    y[i, width] = source[i] + 1
    algorithm = kt.Algorithm("fill", [source], [y])
    schedule = kt.Schedule(algorithm).distribute(i, Rows).distribute(width, Cols)
    report = kt.emulate(algorithm, kt.Machine("dojo", (54, 4)), schedule, {"i": 5400}, "f32")
    # A quarter of the bytes would otherwise cross one link of 50 bytes a cycle.
    assert report.bound_cycles < report.cycles < report.dram_bytes / 4 / 50 / 2
