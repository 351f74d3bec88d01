"""Infinities, NaNs and rounding, on the host and a mesh, at several block sizes."""

import ctypes
import ctypes.util
import math

import formulas
import kintile as kt
import numpy as np
import pytest
from formulas import assert_close, elementwise, normal, one_func
from ml_dtypes import bfloat16

LOWEST = np.finfo("f").min


@pytest.fixture(params=["default", "blocks of 1", "blocks of 37", "spread", "spread in blocks"])
def run(request, machine):
    """Calls a ready kernel whose reduced dim `j` is cut in time, in space or in both."""
    schedule = kt.Schedule(kt.kernels.softmax())
    if "spread" in request.param:
        schedule = schedule.distribute("j", kt.Tiles)
    if "blocks" in request.param:
        schedule = schedule.tile("i", 16).tile("j", 1 if request.param == "blocks of 1" else 37)
    return lambda op, *args, **options: op(*args, **options, machine=machine, schedule=schedule)


@pytest.fixture
def flat(run):
    """Attention with q = k = 0, which gives the mean of the visible values."""

    def attend(queries, values, **options):
        v = np.array(values, "f").reshape(1, 1, -1, 1)
        return run(kt.attention, np.zeros((1, 1, queries, 1), "f"), 0 * v, v, **options).ravel()

    return attend


def test_a_row_that_is_all_masked_gives_zero(flat):
    visible = np.array([[False] * 3, [True] * 3])
    assert flat(2, [1, 2, 3], mask=visible).tolist() == [0, 2]
    assert flat(2, [1, 2, 3], mask=np.where(visible, 0, -np.inf).astype("f")).tolist() == [0, 2]


def test_the_lowest_finite_mask_hides_nothing(flat):
    assert flat(1, [1, 2, 3], mask=np.full((1, 3), LOWEST)).tolist() == [2]


def test_causal_corners_and_windows(flat):
    values = [1, 2, 3, 4, 5]
    assert_close(flat(2, values, causal=True), [1, 1.5])
    assert_close(flat(2, values, causal="bottom_right"), [2.5, 3])
    assert_close(flat(5, values, causal=True, window=2), [1, 1.5, 2.5, 3.5, 4.5])
    assert_close(flat(3, [1, 2], causal="bottom_right"), [0, 1, 1.5])


def test_a_window_whose_first_blocks_are_hidden(flat):
    assert_close(flat(640, range(640), causal=True, window=4)[3:], np.arange(3, 640) - 1.5, 1e-6)


def test_softmax_of_infinities(run):
    x = np.full((2, 1031), -np.inf, "f")
    x[0, -1] = 3
    y = run(kt.softmax, x)
    assert y[0].tolist() == [0] * 1030 + [1]
    assert np.isnan(y[1]).all()
    assert np.isnan(run(kt.log_softmax, x)[1]).all()


def test_special_values_reach_only_their_rows(run):
    x = normal(6, 50)
    x[0] *= 1e30
    x[1, 7], x[2, 49], x[3, 0], x[4, :40] = np.nan, np.inf, -np.inf, LOWEST
    assert_close(run(kt.softmax, x), formulas.softmax(x))


def test_special_values_in_attention(run):
    q, k, v = (normal(1, 2, 40, 8, seed=seed) for seed in range(3))
    q[0, 0, 3, 2] = np.nan
    q[0, 0, 5] *= 1e18
    v[0, 1, 11, 4] = np.inf
    assert_close(run(kt.attention, q, k, v), formulas.attention(q, k, v))


def test_a_bool_mask_hides_a_nan_key(run):
    q, k, v = (normal(1, 1, 40, 8, seed=seed) for seed in range(3))
    k[0, 0, 20] = np.nan
    mask = np.ones((40, 40), bool)
    mask[:30, 20] = False
    found = run(kt.attention, q, k, v, mask=mask)
    assert np.isnan(found[0, 0, :, 0]).tolist() == [False] * 30 + [True] * 10
    assert_close(found, formulas.attention(q, k, v, mask=mask))


def test_norms_keep_their_digits(run):
    found = run(kt.layer_norm, np.array([[10000, 10001, 10002, 10003]], "f"))
    assert_close(found, [[-1.341635, -0.447212, 0.447212, 1.341635]], 1e-6)
    assert run(kt.rms_norm, np.array([[300, -300]], "float16")).tolist() == [[1, -1]]


@pytest.mark.parametrize("block", [1024, 100, 1])
def test_a_bf16_dot_accumulates_in_f32(machine, block):
    ones = np.ones(1024, bfloat16)
    schedule = kt.Schedule(kt.kernels.matmul()).distribute("k", kt.Tiles).tile("k", block)
    assert kt.matmul(ones, ones, machine=machine, schedule=schedule) == 1024


@pytest.mark.parametrize("width", [1, 3, 31, 33, 97])
@pytest.mark.parametrize("block", [2, 32, 128])
def test_padding_never_enters_a_reduction(machine, width, block):
    i, j = kt.dims("i j")
    x = kt.Input("x", i, j)
    values = np.tile(np.resize(np.array([-1, -3, -2], "f"), width), (5, 1))
    for reduced, wanted in (kt.max(j, x[i, j]), -1), (kt.min(j, -x[i, j]), 1):
        algorithm = one_func("extreme", [x], i, reduced)
        for schedule in None, kt.Schedule(algorithm).distribute(j, kt.Cols).tile(j, block):
            for array in (values, np.asfortranarray(values)):
                assert (kt.compile(algorithm, machine, schedule)(array) == wanted).all()


def test_the_mesh_rounds_both_operands_of_a_contraction(mesh):
    i, j, k = kt.dims("i j k")
    a, b = kt.Input("a", i, k), kt.Input("b", k, j)
    algorithm = one_func("less", [a, b], (i, j), kt.sum(k, (a[i, k] + 2**-10) * b[k, j]) - 1)
    one = np.ones((1, 1), bfloat16)
    assert kt.compile(algorithm, mesh)(one, one) == 0
    assert kt.compile(algorithm)(one, one) == 2**-10


def test_nan_survives_an_epilogue_and_a_narrow_store():
    i, j, k = kt.dims("i j k")
    a, b = kt.Input("a", i, k), kt.Input("b", k, j)
    relu = kt.compile(one_func("relu", [a, b], (i, j), kt.maximum(0, kt.sum(k, a[i, k] * b[k, j]))))
    for dtype in ("f", bfloat16, "float16"):
        x = normal(20, 9, dtype=dtype)
        x[4, 2] = np.nan
        found = np.isnan(relu(x, normal(9, 35, dtype=dtype)).astype("f"))
        assert found.all(1).tolist() == found.any(1).tolist() == [row == 4 for row in range(20)]


def test_the_floating_point_mode_is_left_alone(machine):
    libm = ctypes.CDLL(ctypes.util.find_library("m"))
    rounding = libm.fegetround()
    kt.softmax(normal(300, 300) * 50, machine=machine)
    assert libm.fegetround() == rounding
    assert np.float32(1e-40) * np.float32(0.5) > 0


@pytest.mark.parametrize(
    ("name", "exact", "most_ulps"),
    [
        ("exp", np.exp, 6),
        ("log", np.log, 3),
        ("log2", np.log2, 1),
        ("log10", np.log10, 1),
        ("tanh", np.tanh, 3),
        ("erf", np.vectorize(math.erf), 3),
    ],
)
def test_error_bounds_of_the_vector_functions(name, exact, most_ulps):
    every_scale = np.arange(0, 0x7F800000, 4099, dtype="uint32").view("f")
    special = np.array([0, 1, np.inf, np.nan, 88.72, 88.73, 86.9, 1e30], "f")
    x = np.concatenate([every_scale, special, -every_scale, -special])
    with np.errstate(all="ignore"):
        wanted = exact(x.astype("d"))
        rounded = wanted.astype("f")
    found = elementwise(getattr(kt, name), x)
    finite = np.isfinite(rounded)
    np.testing.assert_array_equal(found[~finite], rounded[~finite])
    # exp flushes results below 1.7e-38 to zero.
    excess = np.abs(found[finite] - wanted[finite]) - (1.7e-38 if name == "exp" else 0)
    assert (excess / np.spacing(np.abs(rounded[finite]))).max() <= most_ulps


@pytest.mark.parametrize("dtype", [bfloat16, np.float16])
def test_narrow_casts_round_to_nearest_even(dtype):
    x = np.concatenate(
        [np.arange(0, 2**32, 0x7FF, dtype="uint32"), np.arange(0, 2**32, 0x1000, dtype="uint32")]
    ).view("f")
    with np.errstate(all="ignore"):
        wanted = x.astype(dtype).astype("f")
    np.testing.assert_array_equal(
        elementwise(lambda value: kt.cast(value, dtype), x).astype("f"), wanted
    )


def test_integers_divide_to_a_float():
    assert elementwise(lambda x: x / 2, np.array([7, -1])).tolist() == [3.5, -0.5]
