"""Kernels, ready calls and compiled models on a GPU, against eager PyTorch in float64.

With no card, a machine is named, and CPU tensors go through Triton's interpreter.
"""

import copy
import pickle
from functools import partial

import kintile as kt
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from calls import CALLS, OWN_CALLS, joined, lookup_in_pytorch, lookup_kernel
from emitted import DEVICE, HAS_CARD
from models import assert_near, assert_same_with_gradients, tensors

MACHINE = None if HAS_CARD else "h100"
needs_card = pytest.mark.skipif(not HAS_CARD, reason="needs a GPU")
# PyTorch's compiler and its forward mode use parts of PyTorch that it has deprecated.
# Triton's interpreter lets NumPy warn of what masked lanes hold.
pytestmark = pytest.mark.filterwarnings(
    "ignore::DeprecationWarning", "ignore::FutureWarning", "ignore::RuntimeWarning"
)


def placed(*shapes, dtype=torch.float32):
    return [x.detach().to(DEVICE, dtype) for x in tensors(*shapes)]


def on_device(call):
    return lambda *inputs: call(*[x.to(DEVICE) for x in inputs]).cpu()


def exact(x):
    return x.detach().cpu().double()


def modules_in(cache):
    return sorted(path.name for path in (cache / "triton").glob("*.py"))


def axpy(machine=MACHINE):
    i, j = kt.dims("i j")
    a, x, y = kt.Input("a"), kt.Input("x", i, j), kt.Input("y", i, j)
    z = kt.Func("z")
    z[i, j] = a[()] * x[i, j] + y[i, j]
    return kt.compile(kt.Algorithm("axpy", [a, x, y], [z]), machine)


@pytest.mark.parametrize("name", CALLS)
def test_ready_calls_and_their_gradients(name, monkeypatch):
    ours, theirs, shapes = CALLS[name]
    for ready in (name for name in kt.kernels.__all__ if hasattr(kt, name)):
        monkeypatch.setattr(kt, ready, partial(getattr(kt, ready), machine=MACHINE))
    # Some entries are the ready call itself, and the others look it up when they run.
    ours = on_device(ours if ours.__name__ == "<lambda>" else getattr(kt, ours.__name__))
    inputs = tensors(*shapes)
    assert_same_with_gradients(ours, theirs, inputs)
    with torch.no_grad():
        assert_near(ours(*inputs), theirs(*map(exact, inputs)))


def test_a_kernel_with_a_param_a_gather_and_three_outputs():
    inputs = tensors(*OWN_CALLS["own"][2])
    ours = on_device(joined(lookup_kernel(MACHINE)))
    assert_same_with_gradients(ours, joined(lookup_in_pytorch), inputs)


def test_vmap_and_forward_mode():
    x, tangent = placed((3, 4, 9), (3, 4, 9))
    kernel = kt.compile(kt.kernels.softmax(), MACHINE)
    found = torch.func.jvp(torch.vmap(kernel), (x,), (tangent,))
    wanted = torch.func.jvp(lambda x: x.softmax(-1), (exact(x),), (exact(tangent),))
    for ours, theirs in zip(found, wanted, strict=True):
        assert_near(ours.cpu(), theirs)


def test_sizes_in_one_bucket_share_a_module(fresh_cache, monkeypatch):
    emitted = []
    emit = kt._core.emit
    monkeypatch.setattr(kt._core, "emit", lambda *a, **k: (emitted.append(a[3]), emit(*a, **k)))
    kernel = kt.compile(kt.kernels.softmax(), MACHINE)
    for shape in (5, 33), (8, 64), (5, 33), (5, 65), (0, 7):
        (x,) = placed(shape)
        assert_near(kernel(x).cpu(), exact(x).softmax(-1))
    assert [(sizes["i"], sizes["j"]) for sizes in emitted] == [(5, 33), (5, 65), (0, 7)]
    assert modules_in(fresh_cache)
    assert not [path for path in (fresh_cache / "triton").iterdir() if path.name.startswith("tmp")]


def test_the_module_that_runs_is_the_one_that_emit_writes(fresh_cache, tmp_path):
    kernel = kt.compile(kt.kernels.softmax(), MACHINE)
    kernel(*placed((6, 40)))
    problem = kernel.algorithm, MACHINE or "gpu", kernel.schedule, {"i": 6, "j": 40}, "f32"
    kt.emit(*problem, folder=tmp_path, target="triton")
    (name,) = modules_in(fresh_cache)
    assert (fresh_cache / "triton" / name).read_text() == (tmp_path / "softmax.py").read_text()


def test_out_may_be_strided_or_an_input():
    a, x, y = placed((), (40, 40), (40, 40))
    kernel, wanted = axpy(), exact(a) * exact(x).T + exact(y)
    wide = torch.zeros(40, 80, device=DEVICE)
    out = wide[:, ::2]
    assert kernel(a, x.T, y, out=out) is out
    assert_near(out.cpu(), wanted)
    assert not wide[:, 1::2].any()

    version = x._version
    kernel(a, x.T, y, out=x)
    assert_near(x.cpu(), wanted)
    assert x._version > version

    assert kt.softmax(y, machine=MACHINE, out=out) is out
    assert_near(out.cpu(), exact(y).softmax(-1))


def test_bad_calls_are_refused():
    a, x, y = placed((), (4, 6), (4, 6))
    kernel = axpy()
    for error, message, call in [
        (ValueError, "'j'", lambda: kernel(a, x, y[:, :5])),
        (TypeError, "3 inputs", lambda: kernel(a, x)),
        (TypeError, "float64|f64", lambda: kernel(a, x, y.double())),
        (TypeError, "tensor, not ndarray", lambda: kernel(a, x, np.ones((4, 6), "f"))),
        (TypeError, "tensor, not ndarray", lambda: kernel(a, x, y, out=np.ones((4, 6), "f"))),
        (TypeError, "tensor, not ndarray", lambda: kt.softmax(np.ones(4, "f"), machine="h100")),
        (ValueError, "out overlaps itself", lambda: kernel(a, x, y, out=y[:1].expand(4, 6))),
        (ValueError, "shape", lambda: kernel(a, x, y, out=torch.empty_like(y.T))),
        (TypeError, "require grad", lambda: kernel(a, x, y, out=x.clone().requires_grad_())),
    ]:
        with pytest.raises(error, match=message):
            call()


def test_cpu_tensors_need_the_interpreter_and_no_gpu_call_loads_halide(python):
    script = """
import torch
try:
    kt.softmax(torch.ones(4), machine="h100")
except TypeError as error:
    print(error)
assert "libHalide" not in open("/proc/self/maps").read()
"""
    assert "set TRITON_INTERPRET=1" in python(script, TRITON_INTERPRET="0").stdout


def test_profile_and_pickles():
    (x,) = placed((16, 100))
    kernel = pickle.loads(pickle.dumps(kt.compile(kt.kernels.softmax(), MACHINE)))
    result, report = kernel.profile(x)
    assert_near(result.cpu(), exact(x).softmax(-1))
    assert report.source == ("measured" if HAS_CARD else "modelled")
    assert report.seconds > 0


class Block(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.norm = torch.nn.Embedding(20, 16), torch.nn.LayerNorm(16)
        self.qkv, self.head = torch.nn.Linear(16, 48), torch.nn.Linear(16, 20)

    def forward(self, tokens):
        x = self.embed(tokens)
        q, k, v = self.qkv(self.norm(x)).unflatten(-1, (3, 2, 8)).permute(2, 0, 3, 1, 4)
        mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2)
        return F.cross_entropy(self.head(F.gelu(x + mixed)).flatten(0, 1), tokens.flatten())


def compiled(model, **options):
    options = {"machine": MACHINE, "strict": True, **options}
    return torch.compile(model, backend="kintile", options=options, fullgraph=True)


def test_a_compiled_model_trains_a_step(fresh_dynamo, fresh_cache):
    model, tokens = Block(), torch.randint(20, (2, 9))
    wide = copy.deepcopy(model).double()
    found, wanted = compiled(model.to(DEVICE))(tokens.to(DEVICE)), wide(tokens)
    assert_near(found.cpu(), wanted)
    for loss, trained in (found, model), (wanted, wide):
        loss.backward()
        torch.optim.SGD(trained.parameters(), lr=1).step()
    for (name, ours), theirs in zip(model.named_parameters(), wide.parameters(), strict=True):
        assert_near(ours.grad.cpu(), theirs.grad, 1e-4, name=name)
        assert_near(ours.cpu(), theirs, 1e-4, name=name)
    assert modules_in(fresh_cache)
    assert not (fresh_cache / "kernels").exists()


def test_compiled_positions_and_dropout(fresh_dynamo):
    def function(x):
        return F.dropout(x + torch.arange(x.shape[-1], device=x.device), 0.25)

    found = compiled(function)(torch.ones(64, 50, device=DEVICE)).cpu()
    kept = found != 0
    assert_near(found, kept * torch.arange(1, 51) / 0.75)
    assert 0.7 < kept.float().mean() < 0.8


@needs_card
def test_devices_may_not_be_mixed_but_for_scalars():
    a, x, y = placed((), (4, 6), (4, 6))
    assert_near(axpy()(a.cpu(), x, y).cpu(), exact(a) * exact(x) + exact(y))
    with pytest.raises(TypeError, match="the inputs are on cpu and cuda:0"):
        axpy()(a, x.cpu(), y)
    with pytest.raises(TypeError, match="the inputs are on cpu and cuda:0"):
        kt.matmul(x.cpu().requires_grad_(), y.T)
    with pytest.raises(TypeError, match="the inputs are on cuda:0, but out is on cpu"):
        axpy()(a, x, y, out=y.cpu())
    with pytest.raises(TypeError, match="compiled for host, but an input is on a GPU"):
        axpy("host")(a, x, y)


@needs_card
def test_autocast_gives_pytorchs_types():
    (x,), (half,) = placed((32, 32)), placed((32, 32), dtype=torch.bfloat16)
    with torch.autocast("cuda", torch.bfloat16):
        pairs = [
            (kt.matmul(x, half), x @ half),
            (kt.softmax(half), half.softmax(-1)),
            (kt.layer_norm(half, x[0]), F.layer_norm(half, [32], x[0])),
            (axpy()(x[0, 0], x, half), x[0, 0] * x + half),
        ]
    for found, wanted in pairs:
        assert found.dtype == wanted.dtype
        assert_near(found, wanted, 1e-2)


def attend_and_differentiate(q, k, v, attention):
    result = attention(q, k, v)
    return [result, *torch.autograd.grad(result.square().sum(), (q, k, v))]


def assert_attends(found, inputs):
    wide = [exact(x).requires_grad_() for x in inputs]
    wanted = attend_and_differentiate(*wide, F.scaled_dot_product_attention)
    for ours, theirs in zip(found, wanted, strict=True):
        assert_near(ours.cpu(), theirs, 1e-4)


@needs_card
def test_a_cuda_graph_replays_a_call_and_its_gradient():
    inputs = [x.requires_grad_() for x in placed(*[(1, 2, 70, 16)] * 3)]
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        attend_and_differentiate(*inputs, kt.attention)
    with torch.cuda.graph(graph, stream=stream):
        found = attend_and_differentiate(*inputs, kt.attention)
    with torch.no_grad():
        for x in inputs:
            x.normal_()
    graph.replay()
    assert_attends(found, inputs)


@needs_card
def test_a_call_takes_its_place_in_a_side_stream():
    x, y = placed((64, 100), (64, 100))
    stream = torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        kt.softmax(x)
        # On any other stream, the kernel would read x before the copy.
        torch.cuda._sleep(500_000_000)
        found = kt.softmax(x.copy_(y))
        assert not stream.query()
    stream.synchronize()
    assert_near(found.cpu(), exact(y).softmax(-1))


@needs_card
@pytest.mark.filterwarnings("ignore:Synchronization debug mode")
def test_no_call_waits_for_the_gpu(fresh_dynamo):
    inputs = [x.requires_grad_() for x in placed(*[(1, 2, 70, 16)] * 3)]
    model, tokens = compiled(Block().cuda()), torch.randint(20, (2, 9)).cuda()
    model(tokens).backward()
    torch.cuda.set_sync_debug_mode("error")
    try:
        found = attend_and_differentiate(*inputs, kt.attention)
        model(tokens).backward()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert_attends(found, inputs)
