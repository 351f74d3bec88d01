"""The errors, effects and random numbers of compiled functions."""

import pytest
import torch
import torch.nn.functional as F
from models import assert_identical, assert_near, assert_same_with_gradients, strict, tensors
from torch.utils.checkpoint import checkpoint

pytestmark = pytest.mark.usefixtures("fresh_dynamo")

DIVISIONS = {
    "floor": lambda a, b: a // b,
    "remainder": lambda a, b: a % b,
    "fmod": torch.fmod,
    "trunc": lambda a, b: torch.div(a, b, rounding_mode="trunc"),
    "of a constant": lambda a, b: 7 // b + a,
    "discarded": lambda a, b: torch.where(b != 0, a // b, 0),
}


@pytest.mark.parametrize("name", DIVISIONS)
def test_an_integer_division_by_zero_is_an_error(name):
    compiled, a = strict(DIVISIONS[name]), torch.tensor([7, -7])
    assert_identical(compiled(a, torch.tensor([2, 3])), DIVISIONS[name](a, torch.tensor([2, 3])))
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        compiled(a, torch.tensor([2, 0]))


@pytest.mark.parametrize(
    "function",
    [lambda a: a // 0, lambda a: a % torch.arange(2), lambda a: a // torch.zeros_like(a)],
)
def test_so_is_one_by_a_zero_that_is_known(function):
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        strict(function)(torch.tensor([7, 7]))


def test_a_bad_index_beside_a_division_is_not_taken_for_one_by_zero():
    compiled, a = strict(lambda a, b, rows: a[rows] // b), torch.tensor([7, -7])
    with pytest.raises(IndexError, match="index 5 is out of range"):
        compiled(a, torch.tensor([2, 3]), torch.tensor([0, 5]))
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        compiled(a, torch.tensor([2, 0]), torch.tensor([0, 1]))


INDEXED = {
    "index_add": lambda x, at: x.index_add(1, at, x[:, :2], alpha=2),
    "index_copy": lambda x, at: x.index_copy(1, at, x[:, :2]),
    "index_copy_": lambda x, at: x.clone().index_copy_(1, at[1:], x[:, :1]),
    "index_select": lambda x, at: x.index_select(1, at),
    "scatter": lambda x, at: x.scatter(1, at[None], 5.0),
    "gather": lambda x, at: x.gather(1, at[None]),
    "loss": lambda x, at: F.cross_entropy(x[:2], at),
}


@pytest.mark.parametrize("name", INDEXED)
def test_a_negative_index_is_an_error_where_it_is_in_eager(name):
    compiled, (x,) = strict(INDEXED[name]), tensors((3, 4))
    at = torch.tensor([3, 1])
    assert_same_with_gradients(lambda x: compiled(x, at), lambda x: INDEXED[name](x, at), [x])
    for bad in -2, 4:
        with pytest.raises(IndexError, match=f"index {bad} is out of range"):
            compiled(x, torch.tensor([0, bad]))


def test_a_negative_index_counts_from_the_end_where_it_does_in_eager():
    def function(x, at):
        return x[at], x.index_fill(0, at, 2), x.index_put([at], x[:2]), x.take(at)

    inputs = torch.randn(4, 3), torch.tensor([-4, -1])
    assert_identical(strict(function)(*inputs), function(*inputs))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.masked_fill(x > 0, -1e9),
        lambda x: torch.full_like(x, 1e9) + x,
        lambda x: F.pad(x, (1, 1), value=1e9),
    ],
)
def test_a_constant_that_overflows_is_an_error(function):
    with pytest.raises(RuntimeError, match="without overflow"):
        torch.compile(function, backend="kintile")(torch.ones(3, dtype=torch.half))


def test_operations_with_effects_are_left_to_pytorch():
    def function(x, b):
        a = x @ x.T + b[0, 0].sign() * 4 * torch.eye(4)
        return torch.linalg.cholesky(a) + torch.linalg.inv(a) * torch.linalg.solve(a, b)

    compiled, (x, b) = torch.compile(function, backend="kintile"), tensors((4, 4), (4, 4))
    assert_same_with_gradients(compiled, function, [x, b.detach().abs().requires_grad_()])
    with pytest.raises(torch.linalg.LinAlgError, match="not positive-definite"):
        compiled(x, -b.abs())


def test_branches_and_assertions():
    def function(x):
        torch._assert_async((x < 9).all(), "too large")
        return torch.cond(x.sum() > 0, torch.sin, torch.cos, [x * 2]) + 1

    compiled = torch.compile(function, backend="kintile", fullgraph=True)
    for x in torch.ones(3), -torch.ones(3):
        assert_near(compiled(x), (x * 2).sin() + 1 if x[0] > 0 else (x * 2).cos() + 1)
    with pytest.raises(RuntimeError, match="too large"):
        compiled(torch.full((3,), 9.0))


NOISES = {
    "dropout": lambda x: F.dropout(x, 0.5),
    "twice": lambda x: F.dropout(x, 0.5) + F.dropout(x, 0.5),
    "of channels": lambda x: F.dropout1d(x, 0.5),
    "left to PyTorch": lambda x: x * torch.randn_like(x),
    "in float64": lambda x: F.dropout(x.double(), 0.5).float(),
    "attention": lambda x: (
        F.scaled_dot_product_attention(
            *[torch.zeros(1, 32, 8)] * 2, torch.eye(32)[None], dropout_p=0.5
        )[0]
        * x
    ),
}


@pytest.mark.parametrize("name", NOISES)
def test_a_checkpoint_draws_the_same_numbers_in_both_passes(name):
    compiled = torch.compile(
        lambda x: checkpoint(NOISES[name], x, use_reentrant=False), backend="kintile"
    )
    x = torch.ones(32, 32, requires_grad=True)
    first, second = compiled(x), compiled(x)
    assert not torch.equal(first, second)
    assert len(first.unique()) >= (3 if name == "twice" else 2)
    for result in first, second:
        assert_near(torch.autograd.grad(result.sum(), x)[0], result)


def test_a_checkpoint_saves_no_mask():
    saved = []
    compiled = strict(lambda x: checkpoint(F.dropout, x, use_reentrant=False))
    with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x.numel()), lambda x: x):
        compiled(torch.ones(1000, requires_grad=True))
    assert saved == [1]
