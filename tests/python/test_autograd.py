"""Kernels on tensors, in eager mode and inside torch.compile."""

import kintile as kt
import pytest
import torch
import torch.nn.functional as F
from calls import CALLS
from formulas import textbook_attention
from models import assert_same_with_gradients, tensors

pytestmark = pytest.mark.usefixtures("fresh_dynamo")

MODES = [None, "aot_eager", "kintile"]


def in_mode(function, backend):
    return torch.compile(function, backend=backend, fullgraph=True) if backend else function


@pytest.mark.parametrize("backend", MODES)
@pytest.mark.parametrize("name", CALLS)
def test_ready_calls(name, backend):
    ours, theirs, shapes = CALLS[name]
    assert_same_with_gradients(in_mode(lambda *x: ours(*x), backend), theirs, tensors(*shapes))


@pytest.mark.parametrize("backend", MODES)
def test_a_users_kernel_with_a_param(backend, machine):
    slope = kt.Param("slope")
    variant = textbook_attention(lambda s, i, j: kt.select(j <= i, s - slope * (i - j), -kt.inf))
    kernel = kt.compile(variant, machine)

    def plain(q, k, v):
        back = torch.arange(len(q))[:, None] - torch.arange(len(k))
        return (q @ k.T / 2 - 0.25 * back).masked_fill(back < 0, -torch.inf).softmax(-1) @ v + 1

    ours = in_mode(lambda q, k, v: kernel(q, k, v, slope=0.25) + 1, backend)
    for length in 7, 12, 33:
        assert_same_with_gradients(ours, plain, tensors((length, 4), (length, 4), (length, 3)))


def test_a_second_derivative():
    (x,) = tensors((3, 5))
    found = []
    for softmax in kt.softmax, lambda x: x.softmax(-1):
        (first,) = torch.autograd.grad((softmax(x) ** 3).sum(), x, create_graph=True)
        found.append(torch.autograd.grad((first**2).sum(), x))
    torch.testing.assert_close(*found)


@pytest.mark.parametrize("backend", [None, "aot_eager"])
def test_an_unused_output_adds_nothing_to_a_gradient(backend):
    (i,) = kt.dims("i")
    j = kt.Dim("j", size=2 * i.size)
    x, w, scaled, root = kt.Input("x", i), kt.Input("w", i), kt.Func("scaled"), kt.Func("root")
    scaled[i] = x[i] * kt.Param("a")
    root[j] = kt.sqrt(x[j // 2] * w[j // 2]) * kt.Param("b")
    kernel = kt.compile(kt.Algorithm("pair", [x, w], [scaled, root], requirements=j.size > 0))
    inputs = [torch.zeros(2, requires_grad=True) for _ in range(2)]
    in_mode(lambda *x: kernel(*x, b=5, a=3)[0], backend)(*inputs).sum().backward()
    assert [x.grad.tolist() for x in inputs] == [[3, 3], [0, 0]]


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_narrow_gradients_keep_their_type(dtype):
    narrow = [x.detach().to(dtype).requires_grad_() for x in tensors(*[(1, 2, 17, 8)] * 3)]
    tolerance = 4 * torch.finfo(dtype).eps
    assert_same_with_gradients(kt.attention, F.scaled_dot_product_attention, narrow, tolerance)


def test_an_input_that_changed_is_noticed():
    (x,) = tensors((2, 3))
    y = x * 1
    result = kt.softmax(y)
    y.add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        result.sum().backward()


def test_out_is_refused_where_a_gradient_is_needed():
    with pytest.raises(TypeError, match="out= cannot be used with tensors that require grad"):
        kt.softmax(*tensors((2, 3)), out=torch.empty(2, 3))


def test_pytorch_is_neither_needed_nor_imported(python):
    script = """
import sys
kt.compile(kt.grad(kt.kernels.softmax()))(*np.ones((2, 3, 3), "f"))
print("torch" in sys.modules)
"""
    assert python(script).stdout == "False\n"
