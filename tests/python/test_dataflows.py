"""The named dataflows: their values, and their traffic against formulas."""

import formulas
import kintile as kt
import pytest
from formulas import assert_close, normal, one_func
from kintile import schedules

MATMUL, ATTENTION, MLP = kt.kernels.matmul(), kt.kernels.attention(), kt.kernels.mlp()
CAUSAL = kt.kernels.attention(causal=True)


def problem_for(dataflow):
    if dataflow in ("summa", "cannon", "summa_25d"):
        arrays = [normal(2, 53, 67), normal(2, 67, 41)]
        return MATMUL, arrays, arrays[0].astype("d") @ arrays[1]
    if dataflow in ("megatron", "zero3"):
        arrays = [normal(43, 19), normal(19, 71), normal(71, 23)]
        return MLP, arrays, formulas.mlp(*arrays)
    arrays = [normal(2, 4, 71, 12), normal(2, 2, 83, 12), normal(2, 2, 83, 7)]
    return CAUSAL, arrays, formulas.attention(*arrays, causal=True)


@pytest.mark.parametrize("dataflow", schedules.__all__)
@pytest.mark.parametrize(
    "target",
    [
        *(kt.Machine("dojo", shape) for shape in [(1, 1), (2, 3), (5, 5), (8, 8)]),
        kt.Machine("dojo", (5, 5), dead=[(0, 0), (2, 3)]),
        kt.Machine("softhier", (4, 4)),
        kt.Machine("wse2", (6, 4)),
        kt.Machine("host", (5, 5)),
    ],
    ids=repr,
)
def test_values(dataflow, target):
    algorithm, arrays, wanted = problem_for(dataflow)
    assert_close(
        kt.compile(algorithm, target, getattr(schedules, dataflow)(algorithm))(*arrays), wanted
    )


def test_one_file_serves_small_tiles_and_whole_dies(tmp_path):
    algorithm, arrays, wanted = problem_for("ring")
    schedules.ring(ATTENTION).save(tmp_path / "ring.json")
    for name in ("dojo", "dojo-d1"):
        schedule = kt.Schedule.load(tmp_path / "ring.json", algorithm)
        assert_close(kt.compile(algorithm, kt.Machine(name, (5, 5)), schedule)(*arrays), wanted)


def test_keywords_fit_a_dataflow_to_other_names(mesh):
    row, col = kt.dims("row col")
    x = kt.Input("x", row, col)
    algorithm = formulas.one_func("total", [x], row, kt.sum(col, x[row, col]))
    schedule = schedules.flat(algorithm, query=row, key="col")
    assert_close(kt.compile(algorithm, mesh, schedule)(normal(30, 40)), normal(30, 40).sum(1))
    with pytest.raises(kt.ScheduleError, match="total has no dim 'i'; its dims are row, col"):
        schedules.ring(algorithm)


def traffic(algorithm, machine, schedule, **sizes):
    """In bf16 elements. A partial sum is f32, and counts as two."""
    report = kt.emulate(algorithm, machine, schedule, sizes=sizes, dtype="bf16")
    return report.dram_bytes / 2, report.noc_bytes / 2


def test_summa_reads_each_operand_once_and_multicasts_it():
    m, n, k, rows, cols = 203, 310, 457, 2, 3
    dram, noc = traffic(
        MATMUL, kt.Machine("dojo", (rows, cols)), schedules.summa(MATMUL), i=m, j=n, k=k
    )
    assert dram == m * k + k * n + m * n
    assert noc == m * k * (cols - 1) + k * n * (rows - 1)


def test_cannon_shifts_each_block_round_its_ring(mesh):
    m, n, k = 203, 310, 457
    dram, noc = traffic(MATMUL, mesh, schedules.cannon(MATMUL), i=m, j=n, k=k)
    assert (dram, noc) == (m * k + k * n + m * n, 4 * (m * k + k * n))
    assert kt.lower(MATMUL, mesh, schedules.cannon(MATMUL)).count("= shift") == 2


def test_summa_25d_has_two_groups_even_on_a_small_mesh():
    text = kt.lower(
        MATMUL, kt.Machine("dojo", (1, 2)), schedules.summa_25d(MATMUL), sizes={"i": 64, "j": 64}
    )
    assert "take 1 of 2 parts of k over Groups" in text


def test_ring_attention_passes_keys_and_values_to_every_other_tile(mesh):
    heads, length, d = 2, 1003, 32
    dram, noc = traffic(
        ATTENTION, mesh, schedules.ring(ATTENTION), h=heads, i=length, j=length, d=d
    )
    assert (dram, noc) == (4 * heads * length * d, 24 * 2 * heads * length * d)


def test_megatron_makes_one_reduction(mesh):
    tokens, model = 50, 96
    dram, noc = traffic(MLP, mesh, schedules.megatron(MLP), token=tokens, model=model, hidden=1010)
    assert dram == 2 * tokens * model
    assert noc == 24 * tokens * model + 24 * 2 * tokens * model


def test_zero3_gathers_every_weight_on_every_other_tile(mesh):
    tokens, model, hidden = 500, 96, 1010
    dram, noc = traffic(MLP, mesh, schedules.zero3(MLP), token=tokens, model=model, hidden=hidden)
    assert (dram, noc) == (2 * tokens * model, 24 * 2 * model * hidden)


@pytest.mark.parametrize("side", [1, 2, 4, 8])
def test_flat_attention_moves_what_its_paper_says(side):
    batch, heads, length, d, block = 2, 4, 1024, 64, 64
    schedule = (
        kt.Schedule(ATTENTION).group(side, side).distribute(["b", "h"], kt.Groups)
        .distribute("i", kt.Rows).distribute("j", kt.Cols).tile("i", block).tile("j", block)
    )  # fmt: skip
    dram, _ = traffic(
        ATTENTION,
        kt.Machine("softhier", (8, 8)),
        schedule,
        b=batch,
        h=heads,
        i=length,
        j=length,
        d=d,
    )
    assert dram == 2 * heads * batch * d * length * (1 + length / (side * block))


@pytest.mark.parametrize("dtype", ["f32", "bf16"])
def test_textbook_attention_reads_its_tensors_once(dtype):
    small_tiles = kt.Machine("dojo", (5, 5), sram_bytes=65536)
    sizes = {"i": 4, "j": 262144, "d": 64, "e": 64}
    report = kt.emulate(formulas.textbook_attention(), small_tiles, sizes=sizes, dtype=dtype)
    assert report.dram_bytes <= 1.1 * (2 * 4 + 2 * 262144) * 64 * (4 if dtype == "f32" else 2)


def test_query_heads_share_their_key_heads_blocks(mesh):
    dram, _ = traffic(ATTENTION, mesh, None, h=32, g=4, i=1, j=4096, d=64)
    assert dram <= 1.05 * 2 * 4 * 4096 * 64


@pytest.mark.parametrize(("heads", "d", "share"), [(16, 128, 0.58), (4, 128, 0.58), (1, 64, 0.75)])
def test_hidden_blocks_are_skipped_and_the_rest_is_balanced(mesh, heads, d, share):
    sizes = {"h": heads, "i": 4096, "j": 4096, "d": d}
    assert (
        kt.emulate(CAUSAL, mesh, sizes=sizes).cycles
        <= share * kt.emulate(ATTENTION, mesh, sizes=sizes).cycles
    )


@pytest.mark.parametrize("dead", [(0, 0), (2, 2), (4, 1)])
def test_a_dead_tile_costs_little(mesh, dead):
    wounded = kt.Machine("dojo", (5, 5), dead=[dead])
    sizes = {"i": 4096, "j": 4096}
    assert (
        kt.emulate(ATTENTION, wounded, sizes=sizes).cycles
        <= 1.1 * kt.emulate(ATTENTION, mesh, sizes=sizes).cycles
    )


@pytest.mark.parametrize("to_all", [False, True])
def test_a_large_block_is_combined_in_pieces(to_all):
    i, j, k = kt.dims("i j k")
    a, b, c = kt.Input("a", i, k), kt.Input("b", k, j), kt.Func("c")
    c[i, j] = kt.sum(k, a[i, k] * b[k, j])
    # Every tile needs the whole product for its own part of the second one.
    again = one_func("again", [a, b], (i, k), kt.sum(j, c[i, j] * b[k, j]))
    algorithm = again if to_all else kt.Algorithm("product", [a, b], [c])
    x, y = normal(203, 16), normal(16, 150)
    schedule = kt.Schedule(algorithm).distribute(k, kt.Tiles)
    found, report = kt.compile(algorithm, kt.Machine("dojo", mesh=(2, 4)), schedule).profile(x, y)
    product = x.astype("d") @ y
    assert_close(found, product @ y.T if to_all else product)
    block = 4 * product.size
    # Seven rounds of a reduce-scatter, and then seven of an all-gather, or seven pieces.
    assert report.noc_bytes == pytest.approx(block * (14 if to_all else 7 + 7 / 8), rel=0.01)
