"""Kernels under PyTorch's transforms and tracers, against its own operators in float64."""

from itertools import product

import kintile as kt
import pytest
import torch
from calls import CALLS, OWN_CALLS, ROWS, lookup_in_pytorch, lookup_kernel
from models import assert_near, assert_same_with_gradients, tensors
from torch import func
from torch._subclasses import FakeTensorMode
from torch.autograd import forward_ad
from torch.autograd.functional import hessian, jacobian
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._pytree import tree_leaves
from torch.utils.checkpoint import checkpoint

pytestmark = [
    pytest.mark.usefixtures("fresh_dynamo"),
    pytest.mark.filterwarnings("ignore:.*torch.jit.*"),
]

EVERY_CALL = CALLS | OWN_CALLS
# Each higher derivative and each level of vmap is one more kernel to compile.
SOME_CALLS = ["softmax", "own"]


@pytest.fixture(autouse=True)
def plain_attention():
    """PyTorch's fused attention has no tangent and no second derivative."""
    with sdpa_kernel(SDPBackend.MATH):
        yield


def values(shapes):
    return [x.detach() for x in tensors(*shapes)]


def every(inputs):
    return tuple(range(len(inputs)))


def loss_of(f):
    return lambda *x: f(*x).sin().sum()


def directions(inputs):
    return tuple((3 * x).cos().detach() for x in inputs)


def leaves_of(inputs):
    return [x.clone().requires_grad_() for x in inputs]


def batch_of(x, axis=0):
    return torch.stack([x, x * 0.5, -x], axis)


def with_duals(f, *x):
    with forward_ad.dual_level():
        y = f(*map(forward_ad.make_dual, x, directions(x)))
        return tuple(forward_ad.unpack_dual(y + x[0].sum()))


def duals_through_backward(f, *x):
    leaves = leaves_of(x)
    with forward_ad.dual_level():
        loss = loss_of(f)(*map(forward_ad.make_dual, leaves, directions(x)))
        return [forward_ad.unpack_dual(g).tangent for g in torch.autograd.grad(loss, leaves)]


def backward_twice(f, *x):
    leaves = leaves_of(x)
    first = torch.autograd.grad(loss_of(f)(*leaves), leaves, create_graph=True)
    return torch.autograd.grad(sum(g.square().sum() for g in first), leaves)


def backward_through(wrap):
    def use(f, *x):
        leaves = leaves_of(x)
        wrap(f)(*leaves).sin().sum().backward()
        return [leaf.grad for leaf in leaves]

    return use


def tangent_of(f):
    return lambda *x: func.jvp(f, x, directions(x))[1]


def gradient_of(f):
    return lambda *x: func.grad(loss_of(f), every(x))(*x)


def traced_gradient(f, x):
    """A graph of both passes, which holds what the forward one saves for the backward one."""

    def gradient(first, *rest):
        return torch.autograd.grad(loss_of(f)(first, *rest), first)[0]

    return make_fx(gradient)(*leaves_of(x))


def vmap_over_first(f, x, axis):
    return func.vmap(f, (axis, *[None] * (len(x) - 1)))


USES = {
    "checkpoint": backward_through(lambda f: lambda *x: checkpoint(f, *x, use_reentrant=False)),
    "grad": lambda f, *x: gradient_of(f)(*x),
    "vmap": lambda f, *x: func.vmap(f)(*map(batch_of, x)),
    "jvp": lambda f, *x: tangent_of(lambda *x: f(*x) + x[0].sum())(*x),
    "backward twice": backward_twice,
}
MORE_USES = {
    "reentrant checkpoint": backward_through(
        lambda f: lambda *x: checkpoint(f, *x, use_reentrant=True)
    ),
    "vjp": lambda f, *x: func.vjp(f, *x)[1](f(*x).cos()),
    "jacrev": lambda f, *x: func.jacrev(f, every(x))(*x),
    "jacfwd": lambda f, *x: func.jacfwd(f, every(x))(*x),
    "vectorised jacobian": lambda f, *x: jacobian(f, x, vectorize=True),
    "vectorised forward jacobian": lambda f, *x: jacobian(
        f, x, vectorize=True, strategy="forward-mode"
    ),
    "vectorised hessian": lambda f, *x: hessian(loss_of(f), x, vectorize=True),
    "hessian": lambda f, *x: func.hessian(loss_of(f), every(x))(*x),
    "vmap over a last axis": lambda f, *x: vmap_over_first(f, x, -1)(batch_of(x[0], -1), *x[1:]),
    "vmap of vmap": lambda f, *x: vmap_over_first(func.vmap(f), x, 1)(
        batch_of(batch_of(x[0]), 1), *map(batch_of, x[1:])
    ),
    "vmap of grad": lambda f, *x: vmap_over_first(gradient_of(f), x, 0)(batch_of(x[0]), *x[1:]),
    "backward through vmap": backward_through(
        lambda f: lambda *x: vmap_over_first(f, x, 0)(batch_of(x[0]), *x[1:])
    ),
    "duals": with_duals,
    "duals through backward": duals_through_backward,
    "backward through jvp": backward_through(tangent_of),
    "jvp of jvp": lambda f, *x: tangent_of(tangent_of(f))(*x),
    "grad of grad": lambda f, *x: gradient_of(lambda *x: gradient_of(f)(*x)[0])(*x),
    "jvp of vjp without grad mode": lambda f, *x: torch.no_grad()(
        tangent_of(lambda *x: func.vjp(f, *x)[1](f(*x)))
    )(*x),
    "jvp of a traced graph": lambda f, *x: tangent_of(make_fx(f)(*x))(*x),
    "grad of a traced gradient": lambda f, *x: gradient_of(traced_gradient(f, x))(*x),
    "functionalize": lambda f, *x: func.functionalize(f)(*x),
}


def assert_same_use(use, name):
    ours, theirs, shapes = EVERY_CALL[name]
    inputs = values(shapes)
    found, wanted = use(ours, *inputs), use(theirs, *[x.double() for x in inputs])
    for a, b in zip(tree_leaves(found), tree_leaves(wanted), strict=True):
        assert a.dtype == torch.float32
        assert_near(a, b, 1e-4)


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize("name", EVERY_CALL)
def test_every_call_under_a_transform(name, use):
    assert_same_use(USES[use], name)


@pytest.mark.parametrize("use", MORE_USES)
@pytest.mark.parametrize("name", SOME_CALLS)
def test_transforms_compose(name, use):
    assert_same_use(MORE_USES[use], name)


@pytest.mark.parametrize("backend", ["aot_eager", "kintile"])
@pytest.mark.parametrize("use", ["grad", "vmap", "jvp"])
def test_a_transform_inside_compile(use, backend):
    def compiled(f, *x):
        if x[0].dtype == torch.float64:
            return USES[use](f, *x)
        return torch.compile(lambda *x: USES[use](f, *x), backend=backend, fullgraph=True)(*x)

    assert_same_use(compiled, "own")


def test_vmap_over_an_integer_input():
    table, weight = values([(4, 6), (6, 3)])
    rows = torch.stack([ROWS, ROWS.flip(0)], 1)
    found = func.vmap(lookup_kernel(), (None, 1, None))(table, rows, weight, gain=2)
    wanted = func.vmap(lookup_in_pytorch, (None, 1, None))(table, rows, weight, gain=2)
    torch.testing.assert_close(found, wanted)


class Module(torch.nn.Module):
    def __init__(self, f):
        super().__init__()
        self.f = f

    def forward(self, *x):
        return self.f(*x)


TRACERS = {
    "real": lambda f, x: make_fx(f)(*x),
    "fake": lambda f, x: make_fx(f, tracing_mode="fake", _allow_non_fake_inputs=True)(*x),
    "symbolic": lambda f, x: make_fx(f, tracing_mode="symbolic", _allow_non_fake_inputs=True)(*x),
    "before dispatch": lambda f, x: make_fx(f, pre_dispatch=True)(*x),
    "jit": lambda f, x: torch.jit._trace.trace(f, tuple(x)),
    "export": lambda f, x: torch.export.export(Module(f), tuple(x)).module(),
    "strict export": lambda f, x: torch.export.export(Module(f), tuple(x), strict=True).module(),
}


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
@pytest.mark.parametrize(
    ("name", "tracer"),
    sorted({*product(EVERY_CALL, ["symbolic", "jit"]), *product(SOME_CALLS, TRACERS)}),
)
def test_a_trace_holds_the_call_and_not_its_result(name, tracer):
    ours, theirs, shapes = EVERY_CALL[name]
    traced = TRACERS[tracer](lambda *x: ours(*x), [torch.ones(shape) for shape in shapes])
    assert_same_with_gradients(traced, theirs, tensors(*shapes))


@pytest.mark.parametrize("tracer", ["symbolic", "jit"])
def test_a_trace_takes_other_sizes(tracer):
    traced = TRACERS[tracer](lambda x: kt.softmax(x, 1), [torch.ones(2, 3, 4)])
    assert_same_with_gradients(traced, lambda x: x.softmax(1), tensors((5, 7, 6)))


@pytest.mark.parametrize(
    "place",
    [lambda: torch.device("meta"), lambda: FakeTensorMode(allow_non_fake_inputs=True)],
    ids=["meta", "fake"],
)
@pytest.mark.parametrize("name", EVERY_CALL)
def test_tensors_without_data(name, place):
    ours, theirs, shapes = EVERY_CALL[name]
    wanted = theirs(*values(shapes))
    with place():
        inputs = [torch.empty(shape, dtype=torch.bfloat16, requires_grad=True) for shape in shapes]
        found = ours(*inputs)
        gradients = torch.autograd.grad(found.sum(), inputs)
    assert (type(found), found.device) == (type(inputs[0]), inputs[0].device)
    assert (found.shape, found.dtype) == (wanted.shape, torch.bfloat16)
    assert found.is_contiguous()
    assert [g.shape for g in gradients] == shapes


def meta(*shape, dtype=torch.float32):
    return torch.empty(shape, dtype=dtype, device="meta")


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: kt.matmul(meta(2, 3), meta(4, 5)), ValueError, "dim 'k' is 3 in 'a'"),
        (lambda: kt.matmul(meta(2, 2, 3), meta(3, 3, 5)), ValueError, "do not broadcast"),
        (lambda: kt.softmax(meta(2, dtype=torch.float64)), TypeError, "'x' is float64"),
        (lambda: kt.layer_norm(meta(2), meta(2, dtype=torch.half)), TypeError, "'weight' is f16"),
        (lambda: kt.attention(meta(3, 4, 8), *[meta(2, 4, 8)] * 2), ValueError, "attention needs"),
        (lambda: kt.conv2d(meta(1, 1, 2, 2), meta(1, 1, 5, 5)), ValueError, "conv2d"),
        (lambda: kt.softmax(meta(2), out=torch.ones(2)), ValueError, r"on cpu, but the result"),
        (
            lambda: lookup_kernel()(meta(4, 6), meta(5, dtype=torch.int64), meta(6, 3)),
            TypeError,
            "needs a value for param 'gain'",
        ),
    ],
)
def test_a_bad_call_is_refused_without_data_too(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_an_enormous_meta_tensor_takes_no_memory():
    assert kt.matmul(meta(2**24, 2**24), meta(2**24, 2**20)).shape == (2**24, 2**20)


@pytest.mark.filterwarnings("ignore:Mismatch dtype")
@pytest.mark.parametrize(
    ("name", "backend"), [*product(CALLS, [None]), ("mlp", "aot_eager"), ("layer_norm", "kintile")]
)
def test_autocast_after_a_linear_layer(name, backend):
    ours, theirs, shapes = CALLS[name]

    def model(f, first, *rest):
        return f(torch.nn.functional.linear(first, torch.eye(first.shape[-1])), *rest)

    compiled = torch.compile(model, backend=backend, fullgraph=True) if backend else model
    outcomes = []
    for run, f in (compiled, ours), (model, theirs):
        inputs = tensors(*shapes)
        with torch.autocast("cpu"):
            y = run(f, *inputs)
        outcomes.append([y, *torch.autograd.grad(y.float().sin().sum(), inputs)])
    for found, wanted in zip(*outcomes, strict=True):
        assert found.dtype == wanted.dtype
        assert_near(found, wanted, 0.06)


def test_autocast_narrows_a_product_but_not_one_with_out():
    a, b = values([(3, 4), (4, 5)])
    with torch.autocast("cpu", torch.float16):
        narrow, wide = kt.matmul(a, b), kt.matmul(a, b, out=torch.empty(3, 5))
    assert narrow.dtype == torch.float16
    assert_near(narrow, a.double() @ b.double(), 2e-3)
    assert_near(wide, a.double() @ b.double())


def test_autocast_widens_the_inputs_of_a_users_kernel():
    table, weight = values([(4, 6), (6, 3)])
    with torch.autocast("cpu"):
        found = lookup_kernel()(table.bfloat16(), ROWS, weight, gain=1)
    torch.testing.assert_close(found, lookup_in_pytorch(table.bfloat16().float(), ROWS, weight, 1))


def test_autocast_gives_an_input_its_declared_type():
    (i,) = kt.dims("i")
    x, y = kt.Input("x", i, dtype="f32"), kt.Func("y")
    y[i] = x[i] + 1
    with torch.autocast("cpu"):
        found = kt.compile(kt.Algorithm("next", [x], [y]))(torch.tensor([256.0]).bfloat16())
    assert found.tolist() == [257]


@pytest.mark.parametrize(
    "call",
    [
        lambda x, p: kt.layer_norm(x, eps=p),
        lambda x, p: kt.attention(x, x, x, scale=p),
        lambda x, p: kt.attention(x, x, x, softcap=p),
        lambda x, p: lookup_kernel()(x, ROWS, x, gain=p)[0],
    ],
)
def test_a_derivative_for_a_param_is_refused(call):
    x, param = torch.ones(4, 4), torch.tensor(0.5)
    with pytest.raises(TypeError, match="a param has no derivative"):
        call(x, param.clone().requires_grad_())
    with pytest.raises(TypeError, match="a param has no derivative"):
        func.jvp(lambda p: call(x, p), (param,), (param,))
    assert call(x, param).equal(call(x, 0.5))


@pytest.mark.parametrize(
    "call",
    [
        lambda x: kt.compile(kt.kernels.softmax()).profile(x)[0],
        lambda x: kt.reference(kt.kernels.softmax())(x),
        lambda x: kt.softmax(kt.Shard(x, (2, 3))),
    ],
)
def test_what_pytorch_cannot_follow_is_refused(call):
    with pytest.raises(TypeError, match="cannot be traced or transformed by PyTorch"):
        make_fx(call)(torch.ones(2, 3))
    with pytest.raises(TypeError, match="cannot be traced or transformed by PyTorch"):
        with_duals(call, torch.ones(2, 3))
