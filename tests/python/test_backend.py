"""The backend's rules and guards, on small graphs."""

import kintile as kt
import pytest
import torch
import torch.nn.functional as F
from models import assert_near, assert_same_with_gradients, strict, tensors
from torch._dynamo.exc import BackendCompilerFailed
from torch._dynamo.testing import CompileCounterWithBackend
from torch.utils.checkpoint import checkpoint

pytestmark = pytest.mark.usefixtures("fresh_dynamo")

ROWS = torch.tensor([[3, 0, 3], [5, 1, 2]])
PLACES = torch.arange(6)
# All sizes are equal, so that no shape can hide a wrong axis.
GRAPHS = {
    "layout": lambda x, y: (x.permute(2, 0, 1) * 2).reshape(36, 6)[1::5, 2:].T + y[0, :4, :1],
    "reshape of a transpose": lambda x, y: (x + y).transpose(0, 1).reshape(4, 54).exp(),
    "broadcast": lambda x, y: x[:, :1] * y[0].expand(6, 6, 6) - y[:, None, 2],
    "split": lambda x, y: torch.stack(x.unbind(1)[1:3]).sum(0) * y.chunk(2, -1)[1].mean(),
    "cat": lambda x, y: torch.cat([-x[..., 3:], x.new_empty(0), y[..., :2]], -1).sin(),
    "pad and flip": lambda x, y: F.pad(x, (1, 2, -1, 0), value=3).flip(0, 2).roll(2, 1),
    "repeat": lambda x, y: x.repeat(1, 2, 1) + y.repeat_interleave(2, 1),
    "softmax": lambda x, y: x.softmax(1) + y.log_softmax(0),
    "norms": lambda x, y: F.layer_norm(x, (6, 6), y[0], y[1]) + F.group_norm(y, 2),
    "statistics": lambda x, y: x.var(0) + y.std(2, correction=0) + x.amax(1) - y.min(1).values,
    "products": lambda x, y: (
        torch.einsum("abc,cbd->da", x, y) + F.linear(x[0], y[1], y[0, 0]).relu()
    ),
    "activations": lambda x, y: (
        F.gelu(x) + F.silu(y) * F.gelu(y, approximate="tanh") + F.softplus(x)
    ),
    "powers": lambda x, y: x**3 + (y * y + 1) ** -1.5 + 2**x + x.expm1() + y.abs().log1p(),
    "rounding": lambda x, y: x.floor() * y + (3 * x).long() % 4 + y.clamp(-0.5, 0.3),
    "embedding": lambda x, y: F.embedding(ROWS, x[0], padding_idx=1) + y[ROWS, 2],
    "gather": lambda x, y: x[0].gather(1, ROWS) + y[1].index_select(0, ROWS[0])[:, :2].T,
    "scatter": lambda x, y: (
        x[0, :2].scatter_add(1, ROWS, y[0, :2, :3]) + x[1].index_add(0, ROWS[0], y[0, :3])[2:4]
    ),
    "slices written": lambda x, y: torch.slice_scatter(x, y[:, :3], 1, 1, 6, 2).select_scatter(
        y[0], 2, 4
    ),
    "running sum": lambda x, y: x.cumsum(1) * (y.argmax(0) + y.tril().ne(0).any(-1)),
    "loss": lambda x, y: F.cross_entropy(x[0], PLACES.flip(0), ignore_index=2) + F.mse_loss(x, y),
    "convolution": lambda x, y: F.conv1d(x, y[:, :3, :3], y[0, 0], 2, 1, 2, 2),
    "pooling": lambda x, y: (
        F.max_pool2d(x, 3, 2, 1) + F.avg_pool2d(y, 2) * F.avg_pool2d(y[None], 3, 2, 1)
    ),
    "adaptive pooling": lambda x, y: F.adaptive_avg_pool2d(x, (2, 3)),
    "spread pooling": lambda x, y: F.max_pool2d(x[None], (2, 3), 1, dilation=2),
    "power of tensors": lambda x, y: x ** (PLACES - 1) + x.abs() ** y,
    "attention": lambda x, y: F.scaled_dot_product_attention(x, y, x[..., :4], y[0]),
    "formula mask": lambda x, y: F.scaled_dot_product_attention(
        x[None], y[None], y[None], PLACES[:, None] >= torch.arange(6)
    ),
}


@pytest.mark.parametrize("name", GRAPHS)
def test_values_and_gradients(name):
    assert_same_with_gradients(strict(GRAPHS[name]), GRAPHS[name], tensors((6, 6, 6), (6, 6, 6)))


def kernels_of(function, *inputs):
    with torch.no_grad(), kt.recording() as report:
        strict(function)(*inputs)
    return [name for name, _ in report.kernels]


def test_a_product_takes_its_epilogue_and_views_cost_nothing():
    x, w = tensors((2, 8, 16), (16, 16))
    assert len(kernels_of(lambda x, w: F.gelu(F.linear(x, w, w[0])) + x, x, w)) == 1
    assert len(kernels_of(lambda x: (x.mT * 2).softmax(-1), x)) == 1
    assert kernels_of(lambda x: x.mT[1:].unsqueeze(0), x) == []


def test_a_mask_of_indices_hides_blocks(mesh):
    def cycles(hides):
        def attend(q):
            at = torch.arange(q.shape[2])
            return F.scaled_dot_product_attention(q, q, q, hides(at[:, None], at))

        return kt.emulate_model(attend, mesh, torch.empty(1, 25, 2048, 64)).cycles

    assert cycles(lambda i, j: j <= i) < 0.7 * cycles(lambda i, j: j <= i + 4096)


def test_symbolic_sizes_compile_once():
    def function(x, y):
        both = torch.cat([x, y[1:]]).reshape(-1, 2, 3)
        return (both * torch.arange(len(both))[:, None, None] / x.shape[0]).softmax(0)

    counter = CompileCounterWithBackend("kintile")
    compiled = torch.compile(function, backend=counter, dynamic=True, fullgraph=True)
    with kt.recording() as report:
        for rows in (4, 9), (17, 3), (40, 41):
            assert_same_with_gradients(compiled, function, tensors(*[(n, 6) for n in rows]))
    assert counter.frame_count == 1
    assert not report.fallbacks


def test_mutated_inputs():
    def update(cache, where, new):
        cache.index_copy_(1, where, new)
        cache[0].mul_(2)
        return cache.sum(1)

    ours, new = (x.detach() for x in tensors((2, 9, 4), (2, 3, 4)))
    theirs, where = ours.clone(), torch.tensor([7, 0, 3])
    assert_near(strict(update)(ours, where, new), update(theirs, where, new))
    assert_near(ours, theirs)


def test_dropout_follows_the_seed_and_its_gradient_the_mask():
    x = torch.ones(200, 100, requires_grad=True)
    drop = strict(lambda x: F.dropout(x, 0.25))
    torch.manual_seed(1)
    first, second = drop(x), drop(x)
    torch.manual_seed(1)
    assert torch.equal(drop(x), first)
    assert not torch.equal(first, second)
    assert first.unique().tolist() == pytest.approx([0, 4 / 3])
    assert (first == 0).float().mean().item() == pytest.approx(0.25, abs=0.015)
    assert_near(torch.autograd.grad(first.sum(), x)[0], first)


def test_attentions_dropout_is_the_same_in_both_passes():
    q, v = torch.zeros(1, 1, 64, 64), torch.eye(64)[None, None].requires_grad_()
    weights = strict(lambda v: F.scaled_dot_product_attention(q, q, v, dropout_p=0.5))(v)
    assert weights.unique().tolist() == pytest.approx([0, 2 / 64])
    assert_near(torch.autograd.grad(weights, v, v.detach())[0], weights.mT)


def test_a_fallback_is_listed_with_its_reason(caplog):
    def function(x):
        return (x * 2).sort(0).values.T + x.T.double().exp().float()

    with kt.recording() as report:
        compiled = torch.compile(function, backend="kintile")
        assert_same_with_gradients(compiled, function, tensors((5, 7)))
    reasons = {op.split(".")[1]: reason for op, reason in report.fallbacks}
    assert reasons["sort"] == "no rule translates it"
    assert reasons["exp"] == "it uses torch.float64"
    assert "aten.sort" in caplog.text
    torch.compiler.reset()
    with pytest.raises(BackendCompilerFailed, match=r"strict.*aten\.sort.*no rule"):
        strict(function)(torch.ones(5, 7))


def test_attention_that_falls_back_has_the_right_gradients():
    def function(*qkv):
        return F.scaled_dot_product_attention(*(x.double() for x in qkv))

    assert_same_with_gradients(
        torch.compile(function, backend="kintile"), function, tensors(*[(2, 2, 8, 8)] * 3)
    )


@pytest.mark.parametrize(("autocast", "tolerance"), [(False, 1e-4), (True, 5e-2)])
def test_pytorchs_own_layer_under_a_checkpoint(autocast, tolerance):
    layer = torch.nn.TransformerEncoderLayer(16, 2, 24, dropout=0, activation="gelu")
    (x,), given = tensors((9, 2, 16)), torch.randn(9, 2, 16)
    with torch.autocast("cpu", enabled=autocast), kt.recording() as report:
        results = strict(lambda x: checkpoint(layer, x, use_reentrant=False))(x), layer(x)
    assert "attention" in dict(report.kernels)
    assert_near(*results, tolerance)
    assert_near(*(torch.autograd.grad(result, x, given)[0] for result in results), tolerance)


def test_an_index_out_of_range_is_an_error():
    with pytest.raises(IndexError, match="index 5 is out of range"):
        strict(F.embedding)(ROWS, torch.ones(5, 2))


def test_an_unknown_option_is_named():
    with pytest.raises(
        BackendCompilerFailed, match="no option 'mesh'; its options are machine and strict"
    ):
        torch.compile(torch.exp, backend="kintile", options={"mesh": 1})(torch.ones(2))
