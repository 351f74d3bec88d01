"""The strides of the backend's results, and programs that depend on them."""

import pytest
import torch
import torch.nn.functional as F
from models import assert_identical, assert_near, strict, tensors

pytestmark = pytest.mark.usefixtures("fresh_dynamo")


def channels_last(*shape):
    return torch.randn(shape).to(memory_format=torch.channels_last)


def layers(x, w):
    return {
        "convolution": F.conv2d(x, w, w[:, 0, 0, 0], padding=1),
        "one channel": F.conv2d(x, w[:1]),
        "max pool": F.max_pool2d(x, 2),
        "indices": F.max_pool2d(x, 2, return_indices=True)[1],
        "average pool": F.avg_pool2d(x, 2),
        "to a pixel": F.adaptive_avg_pool2d(x, 1),
        "roll": x.roll(2, 1),
        "flip": x.flip(2),
        "pad": F.pad(x, (1, 1, 1, 1), mode="reflect"),
        "softmax": x.softmax(1),
        "norm": F.group_norm(x, 2),
        "masked": x.masked_fill(x > 0, 1),
        "masked in place": (x * 2).masked_fill_(x > 0, 1),
        "summed in place": (x * 2).cumsum_(1),
        "upsampled": F.interpolate(x, scale_factor=2),
        "joined": torch.cat([x, x.exp()], 1),
    }


@pytest.mark.parametrize("dynamic", [False, True])
def test_results_have_eagers_strides(dynamic):
    inputs = channels_last(2, 4, 6, 8), torch.randn(5, 4, 3, 3)
    wanted = layers(*inputs)
    for name, found in torch.compile(layers, backend="kintile", dynamic=dynamic)(*inputs).items():
        assert_near(found, wanted[name], name=name)
        assert found.stride() == wanted[name].stride(), name


def test_views_that_need_eagers_strides():
    def function(x, w, q):
        return [
            F.conv2d(x, w).permute(0, 2, 3, 1).view(-1, 5),
            F.max_pool2d(x, 2).permute(0, 2, 3, 1).view(-1, 4),
            F.scaled_dot_product_attention(*[q.transpose(1, 2)] * 3).transpose(1, 2).view(2, 7, -1),
            x.roll(2, 1).as_strided((4, 5), (3, 2), 1) * 1,
        ]

    inputs = channels_last(2, 4, 6, 8).requires_grad_(), *tensors((5, 4, 3, 3), (2, 7, 3, 8))
    both = [torch.cat([y.flatten() for y in f(*inputs)]) for f in (strict(function), function)]
    assert_near(*both)
    gradients = [torch.autograd.grad(y, inputs, both[1].detach()) for y in both]
    for found, wanted in zip(*gradients, strict=True):
        assert_near(found, wanted)


@torch.library.custom_op("kintile_tests::strides", mutates_args=())
def strides_of(x: torch.Tensor) -> torch.Tensor:
    return torch.tensor(x.stride())


strides_of.register_fake(lambda x: x.new_empty(x.dim(), dtype=torch.int64))


def test_pytorch_is_handed_eagers_strides():
    def function(x, w):
        return [strides_of(y) for y in (F.conv2d(x, w), x.roll(1, 2), x.mT.softmax(0), x.mT * 2)]

    inputs = channels_last(2, 4, 6, 8), torch.randn(5, 4, 3, 3)
    assert_identical(torch.compile(function, backend="kintile")(*inputs), function(*inputs))


WRITES = {
    "rows": lambda c, v: c[3:5].copy_(v),
    "a column": lambda c, v: c[:, 7].mul_(v[0]),
    "all": lambda c, v: c.copy_(v[0]),
    "transposed": lambda c, v: c.T[::200].add_(v),
    "indexed": lambda c, v: c.index_copy_(0, torch.tensor([9, 2]), v),
}


@pytest.mark.parametrize("name", WRITES)
def test_a_write_into_a_view_with_gaps(name):
    ours, v = torch.randn(400, 800), torch.randn(2, 400)
    theirs = ours.clone()
    for part in slice(400), slice(400, None):
        assert_identical(strict(WRITES[name])(ours[:, part], v), WRITES[name](theirs[:, part], v))
        assert_identical(ours, theirs)


def test_as_strided_counts_from_the_start_of_the_storage():
    def function(x):
        written = x.slice_scatter(x[:2] * 2, 0, 0, 2)
        return x.as_strided((3,), (2,), 1) + 1, written.as_strided((9,), (1,), 0) + 1

    whole, compiled = torch.arange(20.0), torch.compile(function, backend="kintile")
    for start in 2, 5:
        assert_identical(compiled(whole[start::2][:5]), function(whole[start::2][:5]))


def test_a_view_of_a_conjugate():
    x = torch.randn(3, dtype=torch.cfloat)
    assert_identical(torch.compile(lambda x: x.conj().imag * 2, backend="kintile")(x), -2 * x.imag)


@pytest.mark.parametrize("count", [10, 100_000])
def test_a_result_can_grow(count):
    x = torch.randn(count)
    result = strict(lambda x: x * 2)(x).resize_(3 * count)
    result[count:] = 1
    assert_identical(result, torch.cat([x * 2, torch.ones(2 * count)]))


def test_a_result_can_be_changed_in_place():
    def function(x, w):
        return F.conv2d(x, w), x.mT @ x

    inputs = channels_last(2, 4, 6, 8).requires_grad_(), torch.randn(5, 4, 3, 3)
    totals = [sum(y.mul_(2).sum() for y in f(*inputs)) for f in (strict(function), function)]
    assert_near(*(torch.autograd.grad(total, inputs[0])[0] for total in totals))
