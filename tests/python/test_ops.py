"""The ready calls, against NumPy in float64 and PyTorch's definitions."""

import formulas
import kintile as kt
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from formulas import assert_close, normal
from hypothesis import given, settings
from hypothesis.extra.numpy import mutually_broadcastable_shapes
from ml_dtypes import bfloat16

TYPES = [("f", 2e-5), (bfloat16, 2e-2), ("float16", 3e-3)]


def exactly(function, *arrays, **options):
    tensors = [torch.from_numpy(x.astype("d") if x.dtype.kind == "f" else x) for x in arrays]
    return function(*tensors, **options).numpy()


@pytest.mark.parametrize(("dtype", "tolerance"), TYPES)
def test_each_type(machine, dtype, tolerance):
    q, k, v = (normal(2, 4, 45, 24, seed=seed, dtype=dtype) for seed in range(3))
    w = normal(24, 24, dtype=dtype)
    for found, wanted in [
        (kt.matmul(q, w, machine=machine), q.astype("d") @ w.astype("d")),
        (kt.softmax(q, machine=machine), formulas.softmax(q)),
        (kt.attention(q, k, v, machine=machine), formulas.attention(q, k, v)),
        (kt.mlp(q, w, w, machine=machine), formulas.mlp(q, w.astype("d"), w.astype("d"))),
    ]:
        assert found.dtype == q.dtype
        assert_close(found, wanted, tolerance)


@settings(derandomize=True, deadline=None, max_examples=60, database=None)
@given(
    mutually_broadcastable_shapes(signature=np.matmul.signature, min_side=0, max_side=4, max_dims=3)
)
def test_matmul_broadcasts_as_numpy_does(shapes):
    a, b = (normal(*shape, seed=seed) for seed, shape in enumerate(shapes.input_shapes))
    assert_close(kt.matmul(a, b), a.astype("d") @ b)


@pytest.mark.parametrize(
    ("m", "n", "k"), [(1, 700, 300), (5, 131, 1000), (8, 16, 8), (263, 517, 611), (500, 1, 77)]
)
@pytest.mark.parametrize("orders", ["CC", "CF", "FC", "FF"])
def test_matmul_in_each_layout(m, n, k, orders):
    a, b = np.array(normal(m, k), order=orders[0]), np.array(normal(k, n), order=orders[1])
    assert_close(kt.matmul(a, b), a.astype("d") @ b)


@pytest.mark.parametrize("axis", [0, 1, 2, -1])
def test_softmax_along_each_axis(machine, axis):
    x = normal(5, 19, 33)
    assert_close(kt.softmax(x, axis, machine=machine), formulas.softmax(x, axis))
    assert_close(kt.log_softmax(x, axis, machine=machine), np.log(formulas.softmax(x, axis)))


@pytest.mark.parametrize(
    "options",
    [
        dict(causal=True),
        dict(causal="bottom_right"),
        dict(scale=-0.7),
        dict(window=9),
        dict(causal="bottom_right", window=30, softcap=2.0),
        dict(mask=normal(2, 1, 1, 150) > 0),
        dict(mask=normal(70, 150), softcap=1.5, causal=True),
    ],
    ids=lambda options: "+".join(options),
)
def test_attention_options(machine, options):
    q, k, v = normal(2, 6, 70, 16), normal(2, 2, 150, 16), normal(2, 2, 150, 9)
    wanted = formulas.attention(q, k, v, **options)
    for schedule in (
        None,
        kt.Schedule(kt.kernels.attention()).tile("h", 3).tile("i", 16).tile("j", 20),
    ):
        assert_close(kt.attention(q, k, v, **options, machine=machine, schedule=schedule), wanted)


def test_grouped_heads(machine):
    v = np.array([10, 20], "f").reshape(1, 2, 1, 1)
    found = kt.attention(np.zeros((1, 6, 1, 1), "f"), v, v, machine=machine)
    assert found.ravel().tolist() == [10, 10, 10, 20, 20, 20]
    for heads in (5, 1):
        with pytest.raises(ValueError, match=rf"h.size % g.size == 0.*h={heads}.*g=2"):
            kt.attention(np.zeros((1, heads, 1, 1), "f"), v, v, machine=machine)


def test_norms(machine):
    x, weight, bias = normal(3, 11, 77) + 3, normal(77), normal(77, seed=1)
    wanted = exactly(lambda x, w, b: F.layer_norm(x, [77], w, b, 0.1), x, weight, bias)
    assert_close(kt.layer_norm(x, weight, bias, 0.1, machine=machine), wanted)
    wanted = exactly(lambda x, b: F.layer_norm(x, [77], None, b), x, bias)
    assert_close(kt.layer_norm(x, bias=bias, machine=machine), wanted)
    wanted = exactly(lambda x, w: F.rms_norm(x, [77], w, 0.5), x, weight)
    assert_close(kt.rms_norm(x, weight, 0.5, machine=machine), wanted)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_the_default_eps_of_rms_norm_is_pytorchs(dtype):
    x = torch.full((1, 4), 3e-4, dtype=dtype)
    torch.testing.assert_close(kt.rms_norm(x), F.rms_norm(x, [4]))


def test_cross_entropy(machine):
    logits, labels = normal(5, 300) * 5, np.array([0, 299, -100, 17, 17])
    wanted = exactly(F.cross_entropy, logits, labels, reduction="none")
    assert_close(kt.cross_entropy(logits, labels, machine=machine), wanted)
    for label in (300, -1):
        with pytest.raises(
            IndexError, match=f"index {label} is out of range for axis 1 of 'logits'"
        ):
            kt.cross_entropy(logits, np.full(5, label), machine=machine)


@pytest.mark.parametrize(("stride", "padding"), [(1, 0), (1, 1), (2, 3), ((3, 1), (0, 2))])
def test_conv2d(machine, stride, padding):
    x, w = normal(2, 5, 19, 23), normal(7, 5, 3, 4)
    wanted = exactly(F.conv2d, x, w, stride=stride, padding=padding)
    halos = (
        kt.Schedule(kt.kernels.conv2d())
        .distribute("y", kt.Rows)
        .distribute("x", kt.Cols)
        .tile("c", 2)
    )
    for schedule in (None, halos):
        assert_close(kt.conv2d(x, w, stride, padding, machine=machine, schedule=schedule), wanted)


def test_empty_dims(machine):
    def empty(*shape):
        return np.ones(shape, "f")

    assert kt.matmul(empty(2, 0), empty(0, 3), machine=machine).tolist() == [[0] * 3] * 2
    flash = kt.schedules.flash(kt.kernels.attention()).tile("d", 2)
    for schedule in (None, flash):
        found = kt.attention(
            empty(1, 1, 2, 4),
            empty(1, 1, 0, 4),
            empty(1, 1, 0, 3),
            machine=machine,
            schedule=schedule,
        )
        assert found.tolist() == [[[[0] * 3] * 2]]
        nothing = empty(0, 2, 3, 4)
        assert kt.attention(
            nothing, nothing, nothing, machine=machine, schedule=schedule
        ).shape == (0, 2, 3, 4)
    assert kt.softmax(empty(3, 0), machine=machine).shape == (3, 0)


@pytest.mark.parametrize("rows", [1, 7, 26, 101])
@pytest.mark.parametrize("shape", [(1, 1), (5, 5), (1, 7), (7, 1)])
def test_any_rows_on_any_mesh(rows, shape):
    machine = kt.Machine("dojo", shape)
    a, b = normal(rows, 29), normal(29, 13)
    for schedule in (None, kt.schedules.summa(kt.kernels.matmul())):
        assert_close(kt.matmul(a, b, machine=machine, schedule=schedule), a.astype("d") @ b)
    assert_close(kt.softmax(a, machine=machine), formulas.softmax(a))


def test_a_long_row_streams_through_small_tiles():
    x = normal(1, 8192)
    kernel = kt.compile(kt.kernels.softmax(), kt.Machine("dojo", (1, 1), sram_bytes=16384))
    found, report = kernel.profile(x)
    assert_close(found, formulas.softmax(x))
    assert report.sram_peak_bytes <= 16384


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (
            lambda x: kt.matmul(x, x),
            ValueError,
            r"a \[2, 3\] has 3 columns, but b \[2, 3\] has 2 rows",
        ),
        (lambda x: kt.matmul(normal(2, 3, 3), normal(4, 3, 3)), ValueError, "do not broadcast"),
        (lambda x: kt.softmax(x, 2), ValueError, "axis 2 is out of range"),
        (lambda x: kt.attention(x, x.T, x), ValueError, "dim 'd' is 3 in 'q'"),
        (lambda x: kt.attention(x, x, x, mask=x > 0), ValueError, r"mask has shape \[2, 3\]"),
        (lambda x: kt.attention(x, x, x, mask=np.ones((2, 2), int)), TypeError, "cast it to bool"),
        (lambda x: kt.attention(x, x, x, window=0), ValueError, "window must be at least 1"),
        (lambda x: kt.attention(x, x, x, softcap=-1), ValueError, "softcap must be positive"),
        (lambda x: kt.attention(x, x, x, causal="left"), ValueError, "it takes .* bottom_right"),
        (lambda x: kt.layer_norm(x, x[:, 0]), ValueError, r"weight has shape \[2\]"),
        (lambda x: kt.cross_entropy(x, np.zeros(3, int)), ValueError, "one label a row"),
        (lambda x: kt.conv2d(x[None], normal(1, 1, 3, 3)), ValueError, "conv2d needs"),
        (lambda x: kt.softmax(x, machine=5), TypeError, "machine must be a Machine"),
        (lambda x: kt.softmax(x, schedule="fast"), ValueError, 'a Schedule or "default"'),
    ],
)
def test_bad_calls(call, error, message):
    with pytest.raises(error, match=message):
        call(normal(2, 3))


@pytest.mark.parametrize(
    ("name", "shapes", "wanted"),
    [
        ("matmul", [(3,), (3,)], ()),
        ("matmul", [(3,), (4, 3, 2)], (4, 2)),
        ("matmul", [(5, 1, 2, 3), (3,)], (5, 1, 2)),
        ("softmax", [()], ()),
        ("attention", [(3, 4), (5, 4), (5, 2)], (3, 2)),
        ("attention", [(3, 4), (2, 1, 5, 4), (5, 2), (5,)], (2, 1, 3, 2)),
        ("mlp", [(3,), (3, 5), (5, 2)], (2,)),
        ("conv2d", [(2, 5, 5), (4, 2, 3, 3)], (4, 3, 3)),
    ],
)
def test_missing_axes_mean_the_same_where_pytorch_follows_the_call(name, shapes, wanted):
    arrays = [np.asarray(normal(*shape, seed=seed)) for seed, shape in enumerate(shapes)]
    found = getattr(kt, name)(*arrays)
    followed = getattr(kt, name)(*[torch.tensor(x, requires_grad=True) for x in arrays])
    assert found.shape == followed.shape == wanted
    assert_close(followed.detach().numpy(), found.astype("d"))
