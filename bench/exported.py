"""Exported C against the same kernel in process, on the benchmark's rows."""

import ctypes
import os
import platform
import statistics
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import kintile as kt
import torch
from cases import ROWS
from torch import Tensor
from turns import speedup, time_in_turns

SECONDS_EACH = 0.4


def own_target() -> str:
    if platform.machine() != "x86_64":
        return "aarch64"
    is_wide = "avx512vl" in Path("/proc/cpuinfo").read_text()
    return "avx512" if is_wide and os.environ.get("KINTILE_ISA", "avx512") == "avx512" else "x86-64"


def exported(
    algorithm: kt.Algorithm, sizes: dict[str, int], tensors: list[Tensor], params: list[float]
) -> Callable[[], int]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        kt.emit(algorithm, None, None, sizes, "f32", folder=folder, target=own_target())
        sources = [folder / f"{algorithm.name}.c", *folder.glob("*.s")]
        command = ["cc", "-O2", "-fopenmp", "-shared", "-fPIC", "-o", f"{name}/kernel.so"]
        subprocess.run([*command, *sources, "-lm"], check=True)
        function = ctypes.CDLL(f"{name}/kernel.so")[algorithm.name]
    dims = dict.fromkeys(dim.name for tensor in algorithm.inputs for dim in tensor.dims)
    return partial(
        function,
        *(ctypes.c_void_p(tensor.data_ptr()) for tensor in tensors),
        *(ctypes.c_int64(sizes[dim]) for dim in dims),
        *map(ctypes.c_float, params),
    )


def ratio(algorithm: kt.Algorithm, given: dict[str, int]) -> float:
    """Both sides write to one array that is already in memory, and are called with NumPy's."""
    sizes = {"e": given.get("d", 0), "b": 1} | given
    sizes = {dim.name: sizes[dim.name] for dim in algorithm.dims}
    inputs = [torch.randn([sizes[dim.name] for dim in x.dims]) for x in algorithm.inputs]
    kernel = kt.compile(algorithm)
    wanted = kernel(*inputs)
    out = torch.full_like(wanted, torch.nan)
    outside = exported(algorithm, sizes, [*inputs, out], [1e-5])
    if outside() != 0 or not (out - wanted).abs().max() < 1e-4 * wanted.abs().max():
        raise SystemExit(f"exported {algorithm.name} is wrong at {sizes}")
    inside = partial(kernel, *(tensor.numpy() for tensor in inputs), out=out.numpy())
    samples = time_in_turns({"outside": outside, "inside": inside}, SECONDS_EACH)
    return speedup(samples["outside"], samples["inside"])


def figures() -> Iterator[tuple[str, float, str]]:
    for row in [row for row in ROWS if row not in ("softmax_out", "bf16", "f16")]:
        ratios = {case.name: ratio(*case.problem) for case in ROWS[row]() if case.problem}
        yield f"{row}, geometric mean", statistics.geometric_mean(ratios.values()), "x"
        worst = min(ratios, key=ratios.__getitem__)
        yield f"  least: {worst}", ratios[worst], "x"
