"""bf16 and 8-bit products by the processors' dot products, in process and as exported C."""

import re
from pathlib import Path

import formulas
import kintile as kt
import numpy as np
import pytest
from exported import run_from_c, toolchain
from formulas import normal, one_func
from ml_dtypes import bfloat16

HOST = kt.Machine("host", (1, 2))
INSTRUCTIONS = {
    "bf16": {"zen4": "vdpbf16ps", "amx": "tdpbf16ps", "aarch64-bf16": "bfdot"},
    "int8": {"icelake": "vpdpbusd", "amx": "tdpb[su]{2}d", "aarch64-dot": "[su]dot"},
}
# Whole blocks with rests, a single short block, and a depth below one word.
SHAPES = [(70, 83, 151), (33, 17, 64), (5, 3, 1)]
SIGNS = [("int8", "int8"), ("uint8", "int8"), ("int8", "uint8"), ("uint8", "uint8")]


def product(types, is_transposed=False):
    i, j, k = kt.dims("i j k")
    order = (j, k) if is_transposed else (k, j)
    a, b = kt.Input("a", i, k, dtype=types[0]), kt.Input("b", *order, dtype=types[1])
    total = kt.sum(k, a[i, k] * b[order])
    return one_func("product", [a, b], (i, j), kt.cast(total, "f32"))


def operands(types, shape, is_transposed=False):
    """Returns them with their product. Bytes take their whole range."""
    random, (rows, columns, depth) = np.random.default_rng(0), shape
    a, b = (
        random.normal(size=size).astype(bfloat16)
        if name == "bf16"
        else random.integers(0, 256, size).astype(name)
        for name, size in zip(types, [(rows, depth), (depth, columns)], strict=True)
    )
    return [a, b.T.copy() if is_transposed else b], a.astype("d") @ b.astype("d")


def assert_product(found, exact, types):
    np.testing.assert_allclose(found, exact, rtol=0, atol=1e-4 if types[0] == "bf16" else 0)


def assembly_of(folder):
    return "".join(path.read_text() for path in Path(folder).glob("*.s"))


@pytest.mark.parametrize("types", [("bf16", "bf16"), *SIGNS])
@pytest.mark.parametrize("is_transposed", [False, True])
def test_the_host_gets_every_shape_and_sign_right(types, is_transposed):
    kernel = kt.compile(product(types, is_transposed))
    for shape in [*SHAPES, (1, 300, 203), (130, 200, 255)]:
        arrays, exact = operands(types, shape, is_transposed)
        assert_product(kernel(*arrays), exact, types)


@pytest.mark.parametrize(
    ("target", "types", "is_transposed"),
    [
        *[(target, ("bf16", "bf16"), turn) for target in INSTRUCTIONS["bf16"] for turn in (0, 1)],
        *[
            (target, types, at % 2)
            for target in INSTRUCTIONS["int8"]
            for at, types in enumerate(SIGNS)
        ],
    ],
)
def test_each_target_uses_its_instruction_and_is_right(tmp_path, target, types, is_transposed):
    algorithm = product(types, is_transposed)
    kt.emit(algorithm, HOST, None, dict(i=256, j=256, k=256), folder=tmp_path, target=target)
    instruction = INSTRUCTIONS["bf16" if types[0] == "bf16" else "int8"][target]
    assert re.search(rf"\t{instruction}\s", assembly_of(tmp_path))
    for shape in SHAPES:
        arrays, exact = operands(types, shape, is_transposed)
        status, (found,) = run_from_c(
            tmp_path, algorithm, arrays, [exact.shape], [], *toolchain(target)
        )
        assert status == 0
        assert_product(found, exact, types)


@pytest.mark.parametrize("target", INSTRUCTIONS["bf16"])
def test_attention_rounds_only_its_weights(tmp_path, target):
    i, j, d, e = kt.dims("i j d e")
    q, k, v = kt.Input("q", i, d), kt.Input("k", j, d), kt.Input("v", j, e)
    s, top, p = kt.Func("s"), kt.Func("top"), kt.Func("p")
    s[i, j] = kt.select(j <= i, kt.sum(d, q[i, d] * k[j, d]) / kt.sqrt(d.size), -kt.inf)
    top[i] = kt.max(j, s[i, j])
    p[i, j] = kt.exp(s[i, j] - top[i])
    mean = kt.sum(j, p[i, j] * v[j, e]) / kt.sum(j, p[i, j])
    algorithm = one_func("attend", [q, k, v], (i, e), kt.cast(mean, "f32"))
    sizes = dict(i=512, j=512, d=64, e=64)
    kt.emit(algorithm, HOST, None, sizes, "bf16", folder=tmp_path, target=target)
    uses = [re.search(INSTRUCTIONS["bf16"][target], x.read_text()) for x in tmp_path.glob("*.s")]
    assert sum(map(bool, uses)) >= 2
    shapes = [(75, 37), (75, 37), (75, 19)]
    arrays = [normal(*shape, seed=at).astype(bfloat16) for at, shape in enumerate(shapes)]
    status, (found,) = run_from_c(tmp_path, algorithm, arrays, [(75, 19)], [], *toolchain(target))
    exact = formulas.attention(*(x.astype("d")[None, None] for x in arrays), causal=True)[0, 0]
    assert status == 0
    np.testing.assert_allclose(found, exact, atol=2**-8 * abs(arrays[2].astype("d")).max())


@pytest.mark.parametrize("target", INSTRUCTIONS["bf16"])
@pytest.mark.parametrize("dtype", ["f32", "f16"])
def test_other_floats_are_never_rounded_to_bf16(tmp_path, target, dtype):
    kt.emit(kt.kernels.attention(), HOST, None, {}, dtype, folder=tmp_path, target=target)
    assert not re.search("vdpbf16ps|tdpbf16ps|bfdot", assembly_of(tmp_path))


def test_ice_lake_gets_nothing_that_only_zen_has(tmp_path):
    kt.emit(product(SIGNS[0]), HOST, None, {}, folder=tmp_path, target="icelake")
    assert not re.search(r"\t(extrq|insertq|vdpbf16ps|vcvtne)", assembly_of(tmp_path))
    assert not any("znver4" in path.read_text() for path in tmp_path.glob("*.ll"))
