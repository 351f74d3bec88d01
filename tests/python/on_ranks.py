"""What the ranks run: `mpiexec -n N python on_ranks.py SCENARIO [ARGUMENT]`."""

import os
import sys

import formulas
import kintile as kt
import numpy as np
from drawn.check import draw_scheduled, judge
from formulas import assert_close, normal, one_func

RANK, RANKS = kt.mpi_rank(), kt.mpi_size()
MESH = {1: (1, 1), 2: (1, 2), 3: (1, 3), 4: (2, 2), 6: (2, 3)}[RANKS]
GRID, ROW = kt.Machine("mpi", MESH), kt.Machine("mpi")
ATTENTION, MATMUL, MLP = kt.kernels.attention(), kt.kernels.matmul(), kt.kernels.mlp()
SHARDED_RING = kt.schedules.ring(ATTENTION)
for name, dim in {"q": "i", "k": "j", "v": "j", "o": "i"}.items():
    SHARDED_RING = SHARDED_RING.place(name, {dim: kt.Tiles})


def part(array, axis):
    return np.array_split(array, RANKS, axis)[RANK]


def block(matrix):
    row, col = divmod(RANK, MESH[1])
    return np.array_split(np.array_split(matrix, MESH[0])[row], MESH[1], 1)[col]


def whole_arrays():
    for machine in GRID, kt.Machine("mpi", MESH, sram_bytes=100_000):
        q, k, v = normal(2, 4, 301, 24), normal(2, 2, 203, 24), normal(2, 2, 203, 17)
        for flow, causal in (
            ("ring", False),
            ("ring", True),
            ("flash_decode", True),
            ("flat", False),
        ):
            schedule = getattr(kt.schedules, flow)(ATTENTION)
            found = kt.attention(q, k, v, causal=causal, machine=machine, schedule=schedule)
            assert_close(found, formulas.attention(q, k, v, causal=causal))
        a, b = normal(157, 211), normal(93, 211).T
        for schedule in kt.schedules.summa(MATMUL), kt.schedules.cannon(MATMUL), None:
            assert_close(kt.matmul(a, b, machine=machine, schedule=schedule), a.astype("d") @ b)
        arrays = normal(37, 40), normal(40, 131), normal(131, 29)
        for schedule in kt.schedules.megatron(MLP), kt.schedules.zero3(MLP):
            assert_close(kt.mlp(*arrays, machine=machine, schedule=schedule), formulas.mlp(*arrays))
    x = normal(3, 100)
    x[1, 99] = np.nan
    i, j = kt.dims("i j")
    source = kt.Input("x", i, j)
    top = one_func("top", [source], i, kt.max(j, source[i, j]))
    found, report = kt.compile(top, GRID, kt.Schedule(top).distribute(j, kt.Tiles)).profile(x)
    np.testing.assert_array_equal(found, x.max(1))
    assert report.source == "measured"


def shards():
    for queries in 203, 1:
        arrays = normal(1, 2, queries, 16), normal(1, 2, 301, 16), normal(1, 2, 301, 9)
        parts = [kt.Shard(part(array, 2), array.shape) for array in arrays]
        found = kt.attention(*parts, causal="bottom_right", machine=ROW, schedule=SHARDED_RING)
        assert found.whole_shape == (1, 2, queries, 9)
        assert_close(found.local_array, part(formulas.attention(*arrays, causal="bottom_right"), 2))

    a, b = normal(157, 211), normal(211, 93)
    for flow in kt.schedules.summa, kt.schedules.cannon:
        schedule = flow(MATMUL)
        for name, (row, col) in {"a": "ik", "b": "kj", "c": "ij"}.items():
            schedule = schedule.place(name, {row: kt.Rows, col: kt.Cols})
        parts = [kt.Shard(block(matrix), matrix.shape) for matrix in (a, b)]
        out = kt.Shard(np.full_like(block(a @ b), np.nan, order="F"), (157, 93))
        assert kt.matmul(*parts, machine=GRID, schedule=schedule, out=out) is out
        assert_close(out.local_array, block(a.astype("d") @ b))

    x, w1, w2 = normal(37, 40), normal(40, 131), normal(131, 29)
    weights = kt.Shard(part(w1, 1), w1.shape), kt.Shard(part(w2, 0), w2.shape)
    for flow in kt.schedules.megatron, kt.schedules.zero3:
        assert_close(kt.compile(MLP, ROW, flow(MLP))(x, *weights), formulas.mlp(x, w1, w2))


def drawn(seeds):
    for seed in range(*map(int, seeds.split(":"))):
        machine = f"kt.Machine('mpi', {MESH}, dead={[(0, 1)] * (seed % 5 == 0)})"
        verdict = judge(draw_scheduled(seed, machine))
        assert not verdict.is_fault, f"seed {seed}: {verdict}"


def memory():
    """Prints the most bytes that the inputs and the call add to the process."""

    def status(key):
        with open("/proc/self/status") as file:
            return 1024 * int(file.read().split(key)[1].split()[0])

    def attend(heads):
        shape = (1, heads, 1024, 128)
        parts = [kt.Shard(np.ones((1, heads, 1024 // RANKS, 128), "f"), shape) for _ in "qkv"]
        assert np.allclose(
            kt.attention(*parts, machine=ROW, schedule=SHARDED_RING).local_array[0, -1], 1
        )

    attend(2)
    idle = status("VmRSS:")
    with open("/proc/self/clear_refs", "w") as file:
        file.write("5")
    attend(32)
    os.write(1, b"%d\n" % (status("VmHWM:") - idle))


def fault(kind):
    """Rank 1 goes wrong."""
    odd = RANK == 1
    x, labels = np.ones((9 if odd and kind == "shape" else 8, 5), "f"), np.zeros(8, int)
    kt.softmax(x[:8], machine=ROW)
    if odd and kind == "exception":
        raise KeyError("of its own")
    if odd and kind == "leaves":
        sys.exit(0)
    if odd and kind == "killed":
        os.kill(os.getpid(), 9)
    if kind == "index":
        labels[4] = 77
        schedule = kt.Schedule(kt.kernels.cross_entropy()).distribute("i", kt.Tiles)
        kt.cross_entropy(x, labels, machine=ROW, schedule=schedule)
    if kind == "shard":
        parts = [kt.Shard(np.ones((1, 1, 3 + odd, 2), "f"), (1, 1, 9, 2))] * 3
        kt.attention(*parts, machine=ROW, schedule=SHARDED_RING)
    kt.softmax(x.astype("d") if odd and kind == "type" else x, machine=ROW)


def recovery():
    try:
        kt.softmax(np.ones(4 + RANK, "f"), machine=ROW)
    except ValueError:
        print(kt.softmax(np.ones(4, "f"), machine=ROW)[0])


globals()[sys.argv[1]](*sys.argv[2:])
