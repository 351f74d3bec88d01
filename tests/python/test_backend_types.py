"""The backend's rounding and type promotion, and its exact integers."""

import math

import pytest
import torch
import torch.nn.functional as F
from models import assert_identical, assert_near, strict, tensors
from torch.utils.checkpoint import checkpoint

pytestmark = pytest.mark.usefixtures("fresh_dynamo")

NARROW = [torch.bfloat16, torch.float16]


def assert_as_eager(function, *inputs):
    assert_identical(strict(function)(*inputs), function(*inputs))


EXTREMES = {
    "of tanh": lambda x: x.tanh().max(),
    "of a product": lambda x: (x * 1.1).amax(-1),
    "of a chain": lambda x: ((x * 1.1 + 0.3) / 7).amin(0),
    "of short sums": lambda x: (x * 1.1).unflatten(1, (3, -1)).sum(1).amax(),
    "under a checkpoint": lambda x: checkpoint(
        lambda x: ((x @ x.T).sum(0) * 1.1).max(), x, use_reentrant=False
    ),
}


@pytest.mark.parametrize("dtype", [*NARROW, torch.float32])
def test_the_gradient_of_an_extreme_finds_it(dtype):
    def function(xs):
        return [extreme(x).sum() for extreme, x in zip(EXTREMES.values(), xs, strict=True)]

    xs = [x.detach().to(dtype).requires_grad_() for x in tensors(*[(8, 48)] * len(EXTREMES))]
    found, wanted = (torch.autograd.grad(f(xs), xs) for f in (strict(function), function))
    for name, ours, theirs in zip(EXTREMES, found, wanted, strict=True):
        assert_near(ours, theirs, 32 * torch.finfo(dtype).eps, name=name)


def test_a_sum_equals_its_own_maximum():
    def function(x):
        sums = x.sum(1)
        return (sums == sums.amax(0)).sum(0)

    assert strict(function)(torch.randn(5, 1000, 40)).tolist() == [1] * 40


@pytest.mark.parametrize("dtype", NARROW)
def test_each_operation_rounds(dtype):
    x = torch.linspace(-300, 300, 1001).to(dtype)
    assert_as_eager(lambda x: [(x * 1.1).float(), (x + 0.1) - x, (x * 0.3 / 0.3).long()], x)
    assert_as_eager(lambda x: [x * 1e-6, x / 1e5, x * torch.arange(1001), x % 0.3], x)


@pytest.mark.parametrize("dtype", [*NARROW, torch.float32])
def test_a_comparison_is_in_the_promoted_type(dtype):
    def function(x, lone, whole):
        made = torch.full((4,), 0.1, dtype=dtype)
        return [x == 0.1, x <= 0.1, x > 0.1, x != lone, lone < x, made == 0.1, x >= whole]

    x = torch.tensor([0.1, 2**15, 256, 2048], dtype=dtype)
    assert_as_eager(function, x, torch.tensor(0.1), torch.tensor([0, 2**15 + 1, 257, 2049]))


def test_integers_are_promoted_and_wrapped():
    def function(small, large):
        lone = large[0]
        return [
            small < lone,
            small == 2.0**24,
            large == 2.0**40,
            (small * 2**10) // 3,
            small + lone,
        ]

    small = torch.tensor([2**24 + 1, -5, 2**30], dtype=torch.int32)
    assert_as_eager(function, small, torch.tensor([2**40 + 1, 2**40, 7]))


def test_ranges_are_exact():
    assert_as_eager(
        lambda: [
            torch.arange(1e9, 1e9 + 5, dtype=torch.int64),
            torch.arange(2**60, 2**60 + 9, 2),
            torch.arange(1e9, 1e9 - 9, -2.0, dtype=torch.int32),
        ]
    )
    spaced = torch.compile(torch.linspace, backend="kintile")(2**30, 2**30 + 8, 3, dtype=torch.long)
    assert spaced.tolist() == [2**30, 2**30 + 4, 2**30 + 8]


def test_reductions_to_another_type():
    def function(x):
        return [x.mean(dtype=torch.half), x.sum(dtype=torch.half), x.sum(dtype=torch.int32)]

    assert_as_eager(function, torch.tensor([1e5, 0, 0, 0]))


def test_no_dims_means_none_for_any_and_all_for_sum():
    x = torch.tensor([[0.0, 2], [0, 0]])
    assert_as_eager(lambda x: [x.any(dim=()), x.all(dim=()), x.sum(dim=()), x.amax(dim=())], x)


def test_powers_and_logarithms_are_exact_at_exact_powers():
    def function(n, tens):
        twos = 2**n
        return [twos.long(), n.exp2(), twos.log2().floor(), 10 ** n[:11], tens.log10(), n**1.0]

    assert_as_eager(function, torch.arange(62.0), torch.tensor([10.0**n for n in range(11)]))


def test_a_long_sum_is_as_good_as_eagers():
    x = torch.full((2_000_000, 3), 0.3)
    exact = x.double().sum(0)
    ours, theirs = ((f(x) - exact).abs().max() for f in (strict(lambda x: x.sum(0)), sum_of_rows))
    assert ours <= 4 * max(theirs, exact[0] * 2**-24)


def sum_of_rows(x):
    return x.sum(0)


@pytest.mark.parametrize("dtype", [*NARROW, torch.float32])
def test_the_mean_of_a_huge_window(dtype):
    x = torch.ones(1, 2, 320, 320, dtype=dtype, requires_grad=True)
    means = strict(lambda x: F.avg_pool2d(x, 320))(x)
    assert means.flatten().tolist() == [1, 1]
    assert_identical(torch.autograd.grad(means, x, means * 6400)[0], torch.full_like(x, 1 / 16))


def test_a_wide_mask_is_not_rounded():
    q, k, v = (x.detach().bfloat16() for x in tensors((1, 2, 8, 16), *[(1, 2, 2048, 16)] * 2))
    mask = 0.5 * torch.arange(2048.0)[None]
    found = strict(F.scaled_dot_product_attention)(q, k, v, mask)
    assert found.dtype == torch.bfloat16
    assert_near(found, F.scaled_dot_product_attention(*(x.double() for x in (q, k, v, mask))), 5e-3)


def test_a_bias_is_added_before_rounding():
    x, w = torch.tensor([[256.0, 1]] * 2).bfloat16(), torch.ones(3, 2).bfloat16()
    assert strict(F.linear)(x, w, torch.full((3,), -256.0).bfloat16()).unique().tolist() == [1]


@pytest.mark.parametrize("options", [(3, 2, 1, 1), (2, 1, 1, 2), ((3, 2), 1, 1, (2, 3))])
def test_pooling_takes_eagers_indices(options):
    values = torch.tensor([-math.inf, -math.inf, -math.inf, math.nan, 1])
    x = values[torch.randint(5, (3, 7, 8))]
    x[0] = -math.inf
    assert_as_eager(lambda x: F.max_pool2d(x, *options, return_indices=True), x)


def test_strict_translates_what_is_slow_or_needs_exact_integers():
    def run(pooled, places, table, rows):
        return (
            torch.nn.functional.max_unpool2d(pooled, places, 2),
            torch.linspace(2**30 + 8, 2**30 - 1, 4, dtype=torch.long),
            table.index_copy(0, rows, rows.float()),
        )

    pooled, places = torch.nn.functional.max_pool2d(torch.randn(2, 3, 4, 6), 2, return_indices=True)
    others = torch.zeros(20_000), torch.randperm(20_000)[:4000]
    strict = torch.compile(run, backend="kintile", options={"strict": True})
    torch.testing.assert_close(strict(pooled, places, *others), run(pooled, places, *others))
    with pytest.raises(IndexError, match="out of range"):
        strict(pooled, places - 1000, *others)
