"""Every ready kernel and its gradient, compiled for three architectures with no card."""

import json
import os
import subprocess
import sys
from pathlib import Path

import kintile as kt
import pytest
from emitted import Emitted

HEADS = {"b": 4, "h": 16, "g": 4, "i": 4096, "j": 4096, "d": 128, "e": 128}
ROWS = {"i": 8192, "j": 4096}
# Each with whether it has contractions.
KERNELS = {
    "matmul": ({}, {"b": 1, "i": 4096, "j": 4096, "k": 4096}, True),
    "attention": ({"causal": True}, HEADS, True),
    "mlp": ({}, {"token": 4096, "model": 1024, "hidden": 4096, "out": 1024}, True),
    "conv2d": ({}, {"n": 32, "c": 64, "h": 58, "w": 58, "o": 64, "r": 3, "s": 3}, True),
    "softmax": ({}, ROWS, False),
    "log_softmax": ({}, ROWS, False),
    "layer_norm": ({"weight": True, "bias": True}, ROWS, False),
    "rms_norm": ({"weight": True}, ROWS, False),
    "cross_entropy": ({}, ROWS, False),
}
MOST_SPILLED_BYTES = 256


def compiled(architecture, modules):
    done = subprocess.run(
        [sys.executable, Path(__file__).with_name("ahead_of_time.py"), architecture],
        input=json.dumps([[str(module.path), inputs, {}] for module, inputs in modules]),
        env=os.environ | {"TRITON_INTERPRET": "0"},
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def with_inputs(algorithm, sizes, machine, **declared):
    declared["labels"] = "int64"
    known = sizes | {"y": 56, "x": 56}
    inputs = [
        ([known[dim.name] for dim in x.dims], declared.get(x.name, "bfloat16"))
        for x in algorithm.inputs
    ]
    return Emitted(algorithm, sizes=sizes, dtype="bf16", machine=machine), inputs


@pytest.mark.parametrize("architecture", ["sm_80", "sm_90", "gfx942"])
def test_ready_kernels_fit_and_use_the_tensor_cores(architecture):
    # Only an AMD card has as little shared memory as this, and it has no preset.
    small = kt.Machine("a100", sram_bytes=65536)
    machine = {"sm_80": "a100", "sm_90": "h100", "gfx942": small}[architecture]
    modules = {}
    for name, (options, sizes, _) in KERNELS.items():
        algorithm = getattr(kt.kernels, name)(**options)
        modules[name, "value"] = with_inputs(algorithm, sizes, machine)
        modules[name, "gradient"] = with_inputs(kt.grad(algorithm), sizes, machine)
    results = dict(zip(modules, compiled(architecture, modules.values()), strict=True))
    for (name, what), kernels in results.items():
        for kernel in kernels:
            assert kernel["fits"], (name, what, kernel)
            assert kernel["spilled"] <= MOST_SPILLED_BYTES, (name, what, kernel)
        assert any(kernel["tensor_cores"] for kernel in kernels) == KERNELS[name][2], (name, what)
    for name in "matmul", "attention":
        (kernel,) = results[name, "value"]
        assert kernel["spilled"] == 0
        assert kernel["tma"] == (architecture == "sm_90")
        assert ("wgmma.mma_async" in kernel["tensor_cores"]) == (architecture == "sm_90")


def test_rows_that_are_a_multiple_of_16_bytes_get_wide_loads():
    softmax = kt.kernels.softmax()
    modules = [with_inputs(softmax, {"i": 4096, "j": width}, "h100") for width in (1000, 1001)]
    assert [kernel["narrow_loads"] for (kernel,) in compiled("sm_90", modules)] == [False, True]


def test_selections_scans_and_masks_on_data_compile():
    pages = {"b": 16, "i": 1, "h": 32, "g": 8, "d": 128, "e": 128, "n": 4096, "p": 256, "s": 16}
    words = {"i": 16, "k": 4096, "j": 4096, "g": 32, "word": 512}
    steps = {"b": 4, "t": 4096, "h": 8, "d": 64, "e": 64}
    problems = [
        (kt.kernels.paged_attention(), pages, {"cache_seqlens": "int32", "block_table": "int32"}),
        (kt.kernels.topk(k=50), {"i": 16, "j": 1 << 17}, {}),
        (kt.kernels.quantized_matmul(), words, {"w": "int32"}),
        (kt.kernels.linear_attention(), steps, {"g": "float32"}),
    ]
    modules = [with_inputs(*problem, "h100", **types) for *problem, types in problems]
    for (algorithm, *_), kernels in zip(problems, compiled("sm_90", modules), strict=True):
        assert all(kernel["fits"] for kernel in kernels), algorithm.name
        has_products = algorithm.name != "topk"
        assert any(kernel["tensor_cores"] for kernel in kernels) == has_products, algorithm.name
