"""DRAM that belongs to a tile, and a torus of three dimensions."""

import pickle
from math import erf
from pathlib import Path

import kintile as kt
import numpy as np
import pytest
from formulas import normal

SAMPLE = Path(__file__).parents[1] / "samples/machine-v1-torus.toml"


def attention(q, k, v):
    weights = np.exp(q @ k.swapaxes(-1, -2) / np.sqrt(q.shape[-1]))
    return weights / weights.sum(-1, keepdims=True) @ v


def mlp(x, w1, w2):

    hidden = x @ w1
    return hidden / 2 * (1 + np.vectorize(erf)(hidden / np.sqrt(2))) @ w2


CASES = [
    ("matmul", np.matmul, [(1, 50, 70), (1, 70, 30)], "summa cannon summa_25d"),
    ("attention", attention, [(1, 2, 40, 16)] * 3, "flash ring flash_decode flat"),
    ("mlp", mlp, [(30, 16), (16, 50), (50, 16)], "megatron zero3"),
]


@pytest.mark.parametrize(
    "preset", [("tpu-v4", (2, 4, 3)), ("tpu-v5e", None), ("tpu-v5p", None)], ids=str
)
def test_every_dataflow_runs(preset):
    machine = kt.Machine(*preset)
    for kernel, wanted, shapes, dataflows in CASES:
        algorithm = getattr(kt.kernels, kernel)()
        inputs = [normal(*shape, seed=seed) for seed, shape in enumerate(shapes)]
        exact = wanted(*[x.astype(np.float64) for x in inputs])
        for name in dataflows.split():
            schedule = getattr(kt.schedules, name)(algorithm)
            found, report = kt.compile(algorithm, machine, schedule).profile(*inputs)
            np.testing.assert_allclose(found, exact, atol=1e-4 * np.abs(exact).max(), err_msg=name)
            assert report.bound_cycles <= report.cycles


@pytest.mark.parametrize(
    ("name", "tflops", "gbs"), [("v4", 275, 1200), ("v5e", 197, 819), ("v5p", 459, 2765)]
)
def test_the_published_rates(name, tflops, gbs):
    one, many = kt.Machine(f"tpu-{name}", (1, 1)), kt.Machine(f"tpu-{name}", (4, 4))
    product = kt.emulate(kt.kernels.matmul(), one, None, dict.fromkeys("ijk", 16384), "bf16")
    assert 2 * 16384**3 / product.seconds / product.utilization == pytest.approx(
        tflops * 1e12, rel=0.01
    )
    # Each chip reads and writes its own rows, so the slow links carry nothing.
    rows = kt.emulate(kt.kernels.rms_norm(), many, None, {"i": 1 << 19, "j": 4096}, "f32")
    assert rows.dram_bytes / rows.seconds == pytest.approx(16 * gbs * 1e9, rel=0.1)


def test_a_route_takes_the_short_way_round_each_side():
    machine = kt.Machine(SAMPLE, (4, 3, 5))

    def hops_to(row, col, layer):
        far = row, col * 5 + (layer if col % 2 == 0 else 4 - layer)
        write = kt.Transfer((0, 0), far, 1, write=True)
        return round(kt.emulate_transfers(machine, [write])[0] / 1000)

    # The sample's sides are rings from 4 tiles on, and a hop takes 1000 cycles.
    assert [hops_to(*place) for place in [(3, 0, 0), (0, 2, 0), (0, 0, 4), (2, 1, 3)]] == [
        1,
        2,
        1,
        5,
    ]


def test_a_block_that_every_tile_reads_crosses_the_links():
    machine, algorithm = kt.Machine("tpu-v5e", (2, 2)), kt.kernels.matmul()
    alone = kt.Schedule(algorithm).group(1, 1).distribute("i", kt.Groups).tile("k", 512)
    report = kt.emulate(algorithm, machine, alone, {"i": 32, "j": 4096, "k": 4096}, "bf16")
    assert report.seconds > 2 * 4096**2 * 3 / 4 / (2 * 45e9)
    assert "link" in report.bottleneck


def test_a_mesh_of_three_sides(autotune):
    machine = kt.Machine("tpu-v4", "2x3x4")
    assert (str(machine), machine.mesh) == ("<Machine tpu-v4 2x3x4>", (2, 12))
    assert str(pickle.loads(pickle.dumps(machine))) == str(machine)
    flags = ["--op", "matmul", "--machine", "tpu-v5p", "--mesh", "2x2x2", "--budget", "0"]
    assert "tpu-v5p 2x2x2" in autotune(*flags).stdout
    with pytest.raises(ValueError, match="tpu-v5e has two sides"):
        kt.Machine("tpu-v5e", (2, 2, 2))
    with pytest.raises(ValueError, match="a depth of 0 is not allowed"):
        kt.Machine("tpu-v4", (2, 2, 0))
