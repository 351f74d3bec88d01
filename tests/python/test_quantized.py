"""8-bit types, bit operations and packed weights, against NumPy and PyTorch."""

import operator

import kintile as kt
import numpy as np
import pytest
import torch
from exported import Exported
from formulas import assert_close, elementwise, normal, one_func
from ml_dtypes import float8_e4m3fn, float8_e5m2

i, j, k = kt.dims("i j k")
BYTES = np.arange(256, dtype="uint8")
SMALL_FLOATS = [(float8_e4m3fn, torch.float8_e4m3fn), (float8_e5m2, torch.float8_e5m2)]


@pytest.mark.parametrize("dtype", ["int8", "uint8", float8_e4m3fn, float8_e5m2])
def test_every_byte_is_read(dtype):
    values = BYTES.view(dtype)
    found, wanted = elementwise(lambda x: kt.cast(x, "f32"), values), values.astype("f")
    np.testing.assert_array_equal(found, wanted)
    assert (np.signbit(found) == np.signbit(wanted))[~np.isnan(wanted)].all()


@pytest.mark.parametrize(("dtype", "torch_dtype"), SMALL_FLOATS)
def test_casts_to_fp8_round_to_even(machine, dtype, torch_dtype):
    exact = np.unique(BYTES.view(dtype).astype("f"))
    halves = (exact[1:] + exact[:-1]) / 2
    near = [np.nextafter(halves, np.float32(side)) for side in (-np.inf, np.inf)]
    values = np.concatenate(
        [exact, halves, *near, [464, 465, 61_440, 1e9, -1e9, np.inf]], dtype="f"
    )
    largest = 448 if dtype is float8_e4m3fn else np.inf
    wanted = torch.tensor(values).clamp(-largest, largest).to(torch_dtype)
    x = kt.Input("x", i)
    algorithm = one_func("narrow", [x], i, kt.cast(x[i], dtype))
    found = kt.compile(algorithm, machine)(torch.tensor(values))
    assert found.dtype == torch_dtype
    np.testing.assert_array_equal(found.float(), wanted.float())
    np.testing.assert_array_equal(kt.reference(algorithm)(values).astype("f"), wanted.float())


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_a_float_saturates_and_an_integer_wraps(dtype):
    info = np.iinfo(dtype)
    values = np.array([np.nan, -np.inf, -128.9, -1.5, -0.5, 0.9, 127.9, 128, 255.5, 1e9], "f")
    found = elementwise(lambda x: kt.cast(x, dtype), values)
    assert found.dtype == dtype
    assert found.tolist() == np.nan_to_num(values).clip(info.min, info.max).astype(dtype).tolist()
    whole = np.arange(-300, 300)
    assert elementwise(lambda x: kt.cast(x, dtype), whole).tolist() == whole.astype(dtype).tolist()


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32", "int64"])
def test_bit_operations_work_on_64_bits(dtype):
    info, rng = np.iinfo(dtype), np.random.default_rng(0)
    a, b = rng.integers(info.min, info.max, (2, 140), dtype, endpoint=True)
    counts = np.arange(140, dtype="int32") // 2

    def mixed(a, b, count):
        return (~a & b | a ^ b >> 3) + (a << count) + (b >> count) + (a >> 4 & 15)

    wanted = mixed(a.astype("int64"), b.astype("int64"), counts)
    np.testing.assert_array_equal(elementwise(mixed, a, b, counts), wanted)


def test_a_negative_count_moves_every_bit_out():
    values, counts = np.array([5, -5]), np.array([-1, -1])
    assert elementwise(operator.lshift, values, counts).tolist() == [0, 0]
    assert elementwise(operator.rshift, values, counts).tolist() == [0, -1]


@pytest.mark.parametrize("types", [("int8", "int8"), ("uint8", "int8"), ("uint8", "uint8")])
@pytest.mark.parametrize("depth", [300, 140_000])
def test_products_of_bytes_are_exact_past_32_bits(machine, types, depth):
    a, b = kt.Input("a", i, k, dtype=types[0]), kt.Input("b", k, j, dtype=types[1])
    algorithm = one_func("exact", [a, b], (i, j), kt.sum(k, a[i, k] * b[k, j]))
    rng = np.random.default_rng(0)
    x, w = (rng.integers(0, 256, shape, "uint8") for shape in ((3, depth), (depth, 5)))
    x[0], w[:, 0] = (128 if dtype == "int8" else 255 for dtype in types)
    x, w = x.view(types[0]), w.view(types[1])
    np.testing.assert_array_equal(kt.compile(algorithm, machine)(x, w), x.astype(int) @ w)


def test_fp8_weights_meet_f32_rows():
    x, w = kt.Input("x", i, k), kt.Input("w", j, k, dtype="f8e4m3")
    algorithm = one_func("layer", [x, w], (i, j), kt.sum(k, x[i, k] * w[j, k]))
    rows, weights = normal(9, 70), normal(33, 70, dtype=float8_e4m3fn)
    wanted = rows @ weights.astype("d").T
    assert_close(kt.compile(algorithm)(rows, weights), wanted)
    assert_close(
        Exported(algorithm, sizes=dict(i=9, j=9, k=9))(rows, weights, like=[wanted])[0], wanted
    )


def packed_matmul():
    words, groups = kt.Dim("words", size=k.size // 8), kt.Dim("groups", size=k.size // 32)
    x, scale, y = kt.Input("x", i, k), kt.Input("scale", groups, j), kt.Func("y")
    w = kt.Input("w", words, j, dtype="int32")
    nibble = (w[k // 8, j] >> 4 * (k % 8)) & 15
    y[i, j] = kt.sum(k, x[i, k] * ((nibble - 8) * scale[k // 32, j]))
    return kt.Algorithm("int4", [x, w, scale], [y], requirements=[k.size % 32 == 0])


@pytest.mark.parametrize("rows", [1, 3, 40])
def test_nibbles_are_unpacked_beside_the_product(machine, rows):
    words = np.random.default_rng(0).integers(-(2**31), 2**31, (20, 45), "int32")
    x, scale = normal(rows, 160), normal(5, 45)
    nibbles = (words[:, None] >> 4 * np.arange(8)[:, None] & 15).reshape(160, 45)
    wanted = x @ ((nibbles - 8) * scale.repeat(32, 0))
    assert_close(kt.compile(packed_matmul(), machine)(x, words, scale), wanted)
    text = kt.lower(packed_matmul(), machine, None, dict(i=rows, j=1024, k=1024))
    assert (text.count("\nstage "), text.count("gather")) == (1, 0)


def test_errors():
    x, n = kt.Input("x", i), kt.Input("n", i, dtype="int8")
    with pytest.raises(TypeError, match=r">> needs an integer, but x\(i\) is f32; cast it"):
        x[i] >> 1
    with pytest.raises(TypeError, match="bool"):
        (x[i] < 1) & n[i]
    with pytest.raises(TypeError, match=r"'n'.*int8"):
        kt.compile(one_func("copy", [n], i, n[i]))(BYTES)


def test_a_machine_has_a_rate_for_each_type():
    a, b = kt.Input("a", i, k, dtype="int8"), kt.Input("b", k, j, dtype="int8")
    product = one_func("product", [a, b], (i, j), kt.cast(kt.sum(k, a[i, k] * b[k, j]), "int32"))
    report = kt.emulate(product, kt.Machine("dojo", mesh=(1, 1)), None, dict(i=512, j=512, k=512))
    assert report.bound_cycles == 2 * 512**3 // 512
    assert report.cycles < 1.2 * report.bound_cycles
