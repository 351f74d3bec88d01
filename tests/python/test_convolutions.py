"""Convolutions and their gradients: joined variables, strided reads, and sums by window."""

import kintile as kt
import pytest
import torch
import torch.nn.functional as F
from formulas import assert_close

# Channels in and out, the image, the filter, the stride and the padding.
LAYERS = [
    (3, 20, (30, 30), (7, 7), 2, 3),
    (24, 40, (14, 14), (3, 3), 1, 1),
    (40, 70, (7, 7), (3, 3), 1, 1),
    (17, 33, (28, 36), (3, 3), 2, 1),
    (17, 33, (15, 9), (3, 2), 2, 0),
    (48, 24, (12, 66), (1, 1), 2, 0),
    (48, 24, (9, 5), (1, 1), 1, 0),
    (3, 32, (24, 24), (8, 8), 8, 0),
    (5, 6, (18, 12), (2, 5), 3, 4),
]


def with_gradients(function, *tensors):
    leaves = [x.detach().requires_grad_() for x in tensors]
    result = function(*leaves)
    given = torch.randn(result.shape, generator=torch.Generator().manual_seed(1))
    return [result.detach(), *torch.autograd.grad(result, leaves, given.to(result.dtype))]


def assert_same(ours, theirs, *tensors):
    wide = [x.double() for x in tensors]
    for found, exact in zip(
        with_gradients(ours, *tensors), with_gradients(theirs, *wide), strict=True
    ):
        assert_close(found.numpy(), exact.numpy())


@pytest.mark.parametrize("layer", LAYERS, ids=str)
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last], ids=str)
def test_a_layer_and_both_gradients_match_pytorch(layer, layout):
    c, o, sides, taps, stride, padding = layer
    torch.manual_seed(0)
    image, weight = torch.randn(2, c, *sides), torch.randn(o, c, *taps)
    assert_same(
        lambda x, w: kt.conv2d(x, w, stride=stride, padding=padding),
        lambda x, w: F.conv2d(x, w, None, stride, padding),
        image.contiguous(memory_format=layout),
        weight.contiguous(memory_format=layout),
    )


@pytest.mark.parametrize(
    ("function", "image", "weight", "options"),
    [
        (F.conv1d, (2, 12, 40), (12, 1, 4), dict(groups=12, padding=3)),
        (F.conv2d, (2, 12, 10, 12), (18, 4, 3, 3), dict(groups=3, stride=2, padding=1)),
        (F.conv2d, (1, 6, 16, 16), (20, 6, 3, 3), dict(dilation=2, stride=(2, 1))),
        (F.conv2d, (2, 30, 8, 8), (20, 30, 1, 1), dict(stride=2)),
        (F.conv3d, (1, 4, 6, 8, 6), (5, 4, 3, 2, 3), dict(stride=2, padding=1)),
    ],
)
def test_compiled_layers_match_with_their_epilogues(fresh_dynamo, function, image, weight, options):
    def layer(x, w, bias):
        return function(x, w, bias, **options).tanh()

    compiled = torch.compile(layer, backend="kintile", options={"strict": True})
    assert_same(
        compiled, layer, torch.randn(image), torch.randn(weight) / 8, torch.randn(weight[0])
    )


def test_a_strided_gradient_gathers_nothing_and_repeats_no_product():
    gradient = kt.grad(kt.kernels.conv2d(stride=2, padding=1), ["image"])
    text = kt.lower(gradient)
    assert "gather" not in text
    assert text.count("contract(") == 1
    assert "d_image_windows" in text


def test_an_infinite_cotangent_reaches_only_its_own_window():
    image, weight = torch.ones(1, 1, 8, 8, requires_grad=True), torch.ones(1, 1, 3, 3)
    given = torch.zeros(1, 1, 4, 4)
    given[0, 0, 1, 2] = torch.inf
    (found,) = torch.autograd.grad(kt.conv2d(image, weight, stride=2, padding=1), image, given)
    wanted = torch.zeros(8, 8)
    wanted[1:4, 3:6] = torch.inf
    assert found[0, 0].equal(wanted)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int8, torch.int64])
def test_every_other_element_is_read_at_every_length(dtype):
    (i,) = kt.dims("i")
    half = kt.Dim("half", size=(i.size + 1) // 2)
    name = {torch.float32: "f32", torch.bfloat16: "bf16"}.get(dtype, str(dtype)[6:])
    x, y = kt.Input("x", i, dtype=name), kt.Func("y")
    y[half] = kt.cast(x[2 * half], "f32")
    kernel = kt.compile(kt.Algorithm("even", [x], [y]))
    for length in [*range(1, 70), 127]:
        values = torch.arange(length).to(dtype)
        assert kernel(values).equal(values[::2].float())


def test_options_that_are_symbols_leave_nothing_to_pytorch(fresh_dynamo):
    def convolve(x, w, stride, padding, groups):
        return torch.nn.functional.conv2d(x, w, None, stride, padding, 1, groups)

    compiled = torch.compile(convolve, backend="kintile", dynamic=True, options={"strict": True})
    x, w = torch.randn(2, 6, 11, 9), torch.randn(4, 3, 3, 3)
    for options in (2, 3, 2), (3, 2, 2):
        wanted = convolve(x.double(), w.double(), *options).float()
        torch.testing.assert_close(compiled(x, w, *options), wanted)
