"""The programs that are run in Tenstorrent's simulator, and put through its compiler.

Usage: tensix_cases.py FOLDER, to emit them all.
"""

import math
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import kintile as kt
import numpy as np
from kintile import Cols, Groups, Rows, Tiles, kernels, schedules


@dataclass
class Case:
    algorithm: kt.Algorithm
    reference: Callable
    mesh: tuple[int, int]
    schedule: kt.Schedule | None
    sizes: dict[str, int]
    shapes: list[str]
    dtype: str = "f32"
    params: dict[str, float] = field(default_factory=dict)

    def inputs(self):
        rng = np.random.default_rng(0)
        shapes = [[self.sizes.get(dim, 1) for dim in dims.split()] for dims in self.shapes]
        return [rng.standard_normal(shape, dtype="f") for shape in shapes]


def softmax(x):
    e = np.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


def matmul(mesh, schedule, dtype="f32", **sizes):
    algorithm = kernels.matmul()
    return Case(algorithm, np.matmul, mesh, schedule(algorithm), sizes, ["b i k", "b k j"], dtype)


def attention(mesh, schedule, dtype="f32", causal=False, window=None, **sizes):
    def reference(q, k, v):
        k, v = (x.repeat(q.shape[1] // x.shape[1], axis=1) for x in (k, v))
        ahead = np.arange(k.shape[2]) - np.arange(q.shape[2])[:, None]
        hidden = (causal & (ahead > 0)) | (abs(ahead) >= (window or math.inf))
        return softmax(np.where(hidden, -np.inf, q @ k.swapaxes(2, 3) / q.shape[3] ** 0.5)) @ v

    algorithm = kernels.attention(causal=causal, window=window)
    sizes = {"h": 1, "g": sizes.get("h", 1), "d": 32, "e": sizes.get("d", 32), **sizes}
    shapes = ["b h i d", "b g j d", "b g j e"]
    return Case(algorithm, reference, mesh, schedule(algorithm), sizes, shapes, dtype)


def rows(algorithm, reference, mesh, schedule, dtype="f32", **sizes):
    shapes = ["i j", "j", "j"][: len(algorithm.inputs)]
    return Case(algorithm, reference, mesh, schedule(algorithm), sizes, shapes, dtype)


def layer_norm(x, weight, bias):
    centred = x - x.mean(-1, keepdims=True)
    return centred / np.sqrt((centred**2).mean(-1, keepdims=True) + 1e-5) * weight + bias


def rms_norm(x, weight):
    return x / np.sqrt((x**2).mean(-1, keepdims=True) + 1e-5) * weight


def mlp(mesh, schedule, dtype="f32", **sizes):
    def reference(x, w1, w2):
        z = x @ w1
        return z * (1 + np.vectorize(math.erf)(z / 2**0.5)) / 2 @ w2

    algorithm = kernels.mlp()
    shapes = ["token model", "model hidden", "hidden out"]
    return Case(algorithm, reference, mesh, schedule(algorithm), sizes, shapes, dtype)


def own_formula():
    """Two outputs, a transposed input, a param, a minimum, and a select whose other side is NaN."""
    i, j, k = kt.dims("i j k")
    a, b, gain = kt.Input("a", k, i), kt.Input("b", j, k), kt.Param("gain")
    z, y, least = kt.Func("z"), kt.Func("y"), kt.Func("least")
    z[i, j] = kt.sum(k, a[k, i] * b[j, k]) * gain
    y[j, i] = kt.select(z[i, j] > 0, kt.log(1 + z[i, j]), kt.tanh(z[i, j])) + (i % 3) * 0.25
    least[i] = kt.min(j, z[i, j] ** 2)

    def reference(a, b, gain):
        z = a.T @ b.T * gain
        y = np.where(z > 0, np.log(1 + abs(z)), np.tanh(z)) + np.arange(70)[:, None] % 3 * 0.25
        return y.T, (z**2).min(1)

    algorithm = kt.Algorithm("own", inputs=[a, b], outputs=[y, least])
    sizes = {"i": 70, "j": 45, "k": 40}
    return Case(algorithm, reference, (2, 2), None, sizes, ["k i", "j k"], params={"gain": 0.3})


def default(algorithm):
    return None


def both_ways(algorithm):
    return kt.Schedule(algorithm).distribute("i", Rows).distribute("j", Cols).tile("j", 32)


def flat(algorithm):
    return (
        kt.Schedule(algorithm)
        .distribute("i", Rows)
        .distribute("j", Cols)
        .tile("i", 32)
        .tile("j", 32)
    )


def ring(algorithm):
    return kt.Schedule(algorithm).distribute("i", Tiles).tile("j", 32).rotate("j", Tiles)


def zigzag(algorithm):
    return kt.Schedule(algorithm).distribute("i", Tiles, cyclic=True).tile("i", 32).tile("j", 64)


def dealt_keys(algorithm):
    return kt.Schedule(algorithm).distribute("j", Tiles, cyclic=True).tile("j", 32)


def in_groups(algorithm):
    schedule = kt.Schedule(algorithm).group(1, 2).distribute(["h", "i"], Groups)
    return schedule.distribute("j", Cols).tile("i", 32).tile("j", 32)


def staged(algorithm):
    schedule = kt.Schedule(algorithm).distribute("token", Tiles).stage("a")
    return schedule.distribute("hidden", Tiles)


NORM = kernels.layer_norm(weight=True, bias=True, eps=1e-5)
RMS = kernels.rms_norm(weight=True, eps=1e-5)
CASES = {
    "summa": matmul((4, 4), schedules.summa, "bf16", i=128, j=256, k=128),
    "summa_ragged": matmul((2, 3), schedules.summa, b=2, i=100, j=70, k=50),
    "cannon": matmul((4, 4), schedules.cannon, "bf16", i=128, j=128, k=256),
    "cannon_ragged": matmul((2, 3), schedules.cannon, i=33, j=130, k=230),
    "summa_25d": matmul((2, 4), schedules.summa_25d, i=64, j=64, k=128),
    "one_row": matmul((2, 2), default, i=1, j=200, k=90),
    "flash": attention((2, 2), schedules.flash, "bf16", h=2, i=128, j=128, d=64),
    "flash_causal": attention((1, 3), schedules.flash, causal=True, h=2, g=1, i=200, j=200, d=40),
    "ring": attention((2, 2), schedules.ring, "bf16", h=2, i=128, j=256),
    "ring_causal": attention((2, 3), ring, causal=True, i=192, j=192),
    "ring_ragged": attention((2, 2), schedules.ring, causal=True, i=150, j=150, d=24),
    "flash_decode": attention((2, 3), schedules.flash_decode, "bf16", h=2, i=1, j=500),
    "flash_decode_8x8": attention((8, 8), schedules.flash_decode, i=4, j=2048),
    "dealt_keys": attention((1, 3), dealt_keys, i=2, j=230),
    "flat": attention((2, 2), schedules.flat, "bf16", h=2, i=128, j=128),
    "flat_causal": attention((3, 3), flat, causal=True, i=192, j=192),
    "flat_window": attention((3, 2), flat, window=40, i=180, j=170),
    "zigzag": attention((1, 3), zigzag, causal=True, i=256, j=256),
    "groups": attention((2, 4), in_groups, causal=True, h=3, i=64, j=96),
    "softmax": rows(kernels.softmax(), softmax, (2, 2), default, "bf16", i=128, j=256),
    "softmax_split": rows(kernels.softmax(), softmax, (2, 3), both_ways, i=50, j=300),
    "layer_norm": rows(NORM, layer_norm, (2, 2), default, "bf16", i=128, j=256),
    "layer_norm_split": rows(NORM, layer_norm, (2, 3), both_ways, i=70, j=170),
    "rms_norm": rows(RMS, rms_norm, (2, 2), both_ways, i=40, j=100),
    "megatron": mlp((2, 2), schedules.megatron, "bf16", token=64, model=64, hidden=256, out=64),
    "megatron_ragged": mlp((1, 3), schedules.megatron, token=50, model=40, hidden=100, out=20),
    "staged": mlp((1, 2), staged, token=64, model=32, hidden=64, out=32),
    "own": own_formula(),
}

if __name__ == "__main__":
    for name, case in CASES.items():
        machine, folder = kt.Machine("wormhole", case.mesh), Path(sys.argv[1], name)
        arguments = case.algorithm, machine, case.schedule, case.sizes, case.dtype
        kt.emit(*arguments, folder=folder, target="tt-lang")
