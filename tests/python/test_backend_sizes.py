"""The backend with symbolic sizes: one compile must be right at every size that it accepts."""

import kintile as kt
import pytest
import torch
import torch.nn.functional as F
from models import assert_identical, assert_near, assert_same_with_gradients, strict, tensors

pytestmark = pytest.mark.usefixtures("fresh_dynamo")


def written(where):
    def function(v):
        y = v.new_zeros(2, 512)
        y[:, where(v.shape[1])] = v
        return y

    return function


SLICES = {
    "the last 1024": (lambda x: x[:, -1024:] * 2, [600, 1024, 2000, 3]),
    "the last 8, stepped": (lambda x: x[:, -8::3] * 2, [20, 5, 8]),
    "from a start of either sign": (lambda x: x[:, x.shape[1] - 700 :] * 2, [600, 900, 100, 700]),
    "written at the end": (written(lambda n: slice(512 - n, None)), [100, 511, 512, 2]),
    "written from the end": (written(lambda n: slice(-n, None)), [100, 512, 2]),
    "a plane of either sign": (
        lambda x: x.select_scatter(x[:, 0] * 3, 1, 30 - x.shape[1]) + x[:, 30 - x.shape[1], None],
        [20, 40, 30],
    ),
    "a symbolic step": (lambda x: x[:, :: x.shape[1] // 4] * 2, [20, 9, 33]),
    "padded or cropped": (lambda x: F.pad(x, (40 - x.shape[1], 1)) * 2, [20, 60, 40]),
    "a size that comes to 1": (lambda x: x[:, ::8] * x[0, :, None, None], [5, 7, 20]),
    "a broadcast of it": (lambda x: (x[:, 4:] * 2).exp() + x, [5, 5]),
    "a size from a float": (lambda x: F.pad(x, (0, int(x.shape[1] * 0.6) - 7)) * 2, [20, 9]),
    "a part that may be empty": (lambda x: torch.cat([x[:, 10:], -x], 1), [20, 10, 11, 4]),
}


@pytest.mark.parametrize("name", SLICES)
def test_positions_are_right_at_every_size(name):
    function, lengths = SLICES[name]
    compiled = torch.compile(function, backend="kintile", dynamic=True, fullgraph=True)
    for length in lengths:
        assert_same_with_gradients(compiled, function, tensors((2, length)))


def test_a_position_that_is_an_argument():
    def function(x, start):
        return x[start:] * 2, x.slice_scatter(-x[start:], 0, start)

    compiled = torch.compile(function, backend="kintile", dynamic=True)
    for start in 3, -4, -20, 20:
        assert_identical(*(f(torch.arange(9.0), start) for f in (compiled, function)))


def test_sizes_that_depend_on_data():
    def function(x):
        kept = x[x > 0]
        return torch.cat([kept.exp(), x]).cumsum(0) + x[: x.argmax().item()].sum() * kept.numel()

    compiled = torch.compile(function, backend="kintile", fullgraph=True)
    for values in [1.0, -1, 2, 3], [-1.0, -1, -2, 3], [-1.0] * 4:
        assert_near(compiled(torch.tensor(values)), function(torch.tensor(values)))


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_long_running_sum(dynamic):
    compiled = strict(lambda x: x.cumsum(0), dynamic=dynamic)
    for length in [100_000, 131_072, 300, 7] if dynamic else [100_000]:
        assert_same_with_gradients(compiled, lambda x: x.cumsum(0), tensors((length, 2)))
    whole = torch.arange(1000, dtype=torch.int32) * 2**20
    assert_identical(compiled(whole), whole.cumsum(0))


def test_a_running_sum_takes_linear_time(mesh):
    short, long = (
        kt.emulate_model(lambda x: x.cumsum(0), mesh, torch.empty(length, device="meta")).cycles
        for length in (20_000, 160_000)
    )
    assert long < 10 * short


def test_a_write_with_very_many_indices_is_left_to_pytorch():
    compiled = torch.compile(lambda x, at: x.scatter(0, at, -x), backend="kintile", dynamic=True)
    for length, is_left in (50, False), (100_000, True):
        x, at = torch.randn(length), torch.randperm(length)
        with kt.recording() as report:
            assert_identical(compiled(x, at), x.scatter(0, at, -x))
        assert bool(report.fallbacks) == is_left
