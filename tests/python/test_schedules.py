"""What a schedule refuses, and how it says so."""

import inspect
import re

import kintile as kt
import numpy as np
import pytest
from formulas import assert_close, normal, one_func, textbook_attention

ATTENTION = textbook_attention()
EMPTY = kt.Schedule(ATTENTION)
SIZES = {"i": 512, "j": 8192, "d": 128, "e": 128}


def test_each_call_returns_a_new_value():
    tiled = EMPTY.tile("j", 8)
    assert kt.Schedule(ATTENTION) == EMPTY != tiled == EMPTY.tile(kt.Dim("j"), 8.0)


def test_an_overflow_names_the_line_the_buffers_and_a_size_that_fits(mesh):
    schedule = EMPTY.distribute("i", kt.Tiles).tile("j", 4096)
    line = inspect.currentframe().f_lineno - 1
    with pytest.raises(kt.ScheduleError) as error:
        kt.emulate(ATTENTION, mesh, schedule, sizes=SIZES)
    message = str(error.value)
    assert message.startswith(
        f"test_schedules.py:{line}: tile(j, 4096) does not fit on dojo: tile (0,0) needs"
    )
    assert "has 1.25 MB\n  k  2 x 1 MB\n" in message
    largest = int(re.search(r"the largest size for j that fits is (\d+)", message)[1])
    spread = EMPTY.distribute("i", kt.Tiles)
    assert (
        kt.emulate(ATTENTION, mesh, spread.tile("j", largest), sizes=SIZES).sram_peak_bytes
        <= mesh.sram_bytes
    )
    with pytest.raises(kt.ScheduleError, match="does not fit"):
        kt.emulate(ATTENTION, mesh, spread.tile("j", largest + 1), sizes=SIZES)


def test_nothing_fits():
    tiny = kt.Machine("dojo", (5, 5), sram_bytes=64)
    for attempt in (kt.emulate, kt.autotune):
        with pytest.raises(
            kt.ScheduleError, match=r"(?s)needs \d+ bytes of SRAM and has 64 bytes.*more SRAM"
        ):
            attempt(kt.kernels.matmul(), tiny)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (
            lambda: EMPTY.tile("n", 4),
            r"tile\(n, 4\): attention has no dim 'n'; its dims are i, d, j, e",
        ),
        (lambda: EMPTY.tile("j", 0), "a size must be from 1 to"),
        (lambda: EMPTY.fetch("w"), "no tensor 'w'; its tensors are q, k, v, s, m, p, l, o"),
        (lambda: EMPTY.fetch("k", buffers=99), "from 1 to 16"),
        (
            lambda: EMPTY.distribute("i", kt.Rows).distribute("j", kt.Tiles),
            "Tiles covers both Rows and Cols",
        ),
        (lambda: EMPTY.group(1, 1).group(2, 2), "one group shape"),
        (lambda: EMPTY.rotate("j", kt.Groups), "rotate over Rows, Cols or Tiles"),
        (lambda: EMPTY.stage("q"), "'q' is an input; the Funcs are s, m, p, l, o"),
        (lambda: EMPTY.place("k", {"i": kt.Tiles}), "'k' has no dim 'i'; its dims are j, d"),
        (lambda: EMPTY.place("s", {"i": kt.Tiles}), r"'s' is fused.*add stage\(s\)"),
        (
            lambda: EMPTY.stage("m").tile("e", 4),
            "stage 'm' has no loop over 'e'; the loops are i, j, d",
        ),
        (lambda: EMPTY.tile("j", 4).stage("o"), r"move this call after stage\(o\)"),
        (
            lambda: EMPTY.distribute("d", kt.Cols).tile("j", 4).rotate("j", kt.Cols),
            "rotate over another axis",
        ),
        (
            lambda: EMPTY.distribute("j", kt.Tiles, True).tile("d", 4).tile("j", 4),
            "tile that dim first",
        ),
        (
            lambda: EMPTY.tile("i", 1),
            r"does not fit(.|\n)*add tile\(e\) or tile\(j\)",
        ),
    ],
)
def test_illegal_calls_name_their_line_and_a_legal_choice(mesh, make, message):
    with pytest.raises(kt.ScheduleError, match=rf"^test_schedules.py:\d+: .*{message}"):
        kt.lower(ATTENTION, mesh, make(), sizes=SIZES)


def test_open_sizes_are_filled_and_given_ones_kept(mesh):
    kernel = kt.compile(
        ATTENTION, mesh, EMPTY.group().distribute("i", kt.Groups).tile("i", 3).tile("j")
    )
    kernel(normal(30, 4), normal(50, 4), normal(50, 4))
    assert re.search(
        r'group\(\d, \d\).*tile\("i", 3\).*tile\("j", \d+\)', str(kernel.schedule), re.DOTALL
    )


def test_an_open_schedule_gets_the_loops_that_it_needs_to_fit():
    one_tile = kt.Machine("dojo", (1, 1))
    assert "for i by" in kt.lower(
        kt.kernels.matmul(), one_tile, kt.schedules.summa(kt.kernels.matmul())
    )


def test_a_schedule_with_no_block_size_is_kept_as_it_is_if_it_fits(mesh):
    spread = EMPTY.distribute("j", kt.Tiles)
    assert "for " not in kt.lower(ATTENTION, mesh, spread, sizes={**SIZES, "i": 8})
    assert "for " in kt.lower(ATTENTION, mesh, spread, sizes={**SIZES, "i": 8192})


def test_a_placed_intermediate_stays_out_of_dram(mesh):
    mlp = kt.kernels.mlp()
    staged = (
        kt.Schedule(mlp).distribute("token", kt.Tiles).stage("a").distribute("hidden", kt.Tiles)
    )
    arrays = [normal(50, 16), normal(16, 75), normal(75, 16)]
    (found, placed), (_, stored) = (
        kt.compile(mlp, mesh, schedule).profile(*arrays)
        for schedule in (staged.place("a", {"hidden": kt.Tiles}), staged)
    )
    assert_close(found, kt.reference(mlp)(*arrays))
    assert stored.dram_bytes - placed.dram_bytes == 2 * 50 * 75 * 4


def test_fetch_moves_a_load_out_of_a_loop():
    i, j = kt.dims("i j")
    x, w = kt.Input("x", i, j), kt.Input("w", j)
    algorithm = one_func("scale", [x, w], (i, j), x[i, j] * w[j])
    loops = kt.Schedule(algorithm).tile(j, 64).tile(i, 4).tile(j, 8)

    def bytes_of_w(schedule):
        report = kt.emulate(
            algorithm, kt.Machine("dojo", (1, 1)), schedule, sizes={i: 40, j: 64}, dtype="f32"
        )
        return report.dram_bytes - 2 * 40 * 64 * 4

    assert bytes_of_w(loops) == 10 * 64 * 4
    assert bytes_of_w(kt.Schedule(algorithm).tile(i, 4).tile(j, 8).fetch(x, at=i)) == 10 * 64 * 4
    assert bytes_of_w(kt.Schedule(algorithm).tile(j, 8).tile(i, 4)) == 64 * 4
    assert bytes_of_w(kt.Schedule(algorithm).tile(j, 8).tile(i, 4).fetch(w, at=i)) == 10 * 64 * 4


def test_a_fetch_does_not_reach_the_compilers_own_values():
    i, j = kt.Dim("i"), kt.Dim("j")
    t, u, y = kt.Input("t", i, j), kt.Input("u", i), kt.Func("y")
    y[i, j] = t[i, j] * kt.exp(u[i])
    algorithm = kt.Algorithm("scaled", [t, u], [y])
    schedule = kt.Schedule(algorithm).tile(i, 8)

    def sram(schedule):
        sizes = dict(i=256, j=64)
        return kt.estimate(algorithm, kt.Machine("dojo", (1, 1)), schedule, sizes, "f32")

    grown = sram(schedule.fetch(t, buffers=5)).sram_peak_bytes - sram(schedule).sram_peak_bytes
    assert grown == 3 * 8 * 64 * 4


def test_a_second_buffer_overlaps_loads_with_work():
    matmul = kt.kernels.matmul()

    def cycles(buffers):
        schedule = (
            kt.Schedule(matmul)
            .tile("k", 32)
            .fetch("a", buffers=buffers)
            .fetch("b", buffers=buffers)
        )
        return kt.emulate(
            matmul, kt.Machine("dojo", (1, 1)), schedule, sizes={"i": 64, "j": 64}
        ).cycles

    assert cycles(2) < 0.7 * cycles(1)


@pytest.mark.parametrize(
    "algorithm", [kt.kernels.matmul(), kt.grad(kt.kernels.matmul())], ids=["product", "gradient"]
)
def test_a_large_product_on_one_core_is_cut_into_blocks(algorithm):
    sizes = {"i": 2048, "j": 2048, "k": 2048}
    report = kt.estimate(algorithm, kt.Machine("host", (1, 1), sram_bytes=2**19), "default", sizes)
    assert report.sram_peak_bytes < 4 * 2048 * 2048


@pytest.mark.parametrize("preset", ["host", "dojo", "softhier"])
def test_tiles_that_combine_may_not_rotate_apart(preset):
    p, b = kt.dims("p b")
    x, y = kt.Input("x", p, b), kt.Func("y")
    y[p] = kt.sum(b, x[p, b])
    algorithm = kt.Algorithm("rows", [x], [y])
    start = kt.Schedule(algorithm).group(1, 2).distribute(p, kt.Tiles).distribute(b, kt.Groups)
    machine, values = kt.Machine(preset, (2, 2)), np.arange(32, dtype="f").reshape(8, 4)
    # In the second row, the first of `Tiles` is the last of `Cols`.
    with pytest.raises(kt.ScheduleError, match="combine 'y' would be at different blocks"):
        kt.compile(algorithm, machine, start.rotate(p, kt.Cols))(values)
    assert (
        kt.compile(algorithm, machine, start.rotate(p, kt.Tiles))(values) == values.sum(1)
    ).all()
