"""The ready calls of serving systems, against PyTorch in float64."""

import kintile as kt
import numpy as np
import pytest
import torch
from emitted import DEVICE
from formulas import as_tuple, assert_close
from production import CALLS, KEY_STARTS, LENGTHS, PAGES, STARTS, TABLE, normal

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def leaves(arguments, dtype):
    return [
        x.to(dtype, copy=True).requires_grad_() if x.is_floating_point() else x for x in arguments
    ]


def assert_all_close(found, wanted):
    for ours, theirs in zip(as_tuple(found), as_tuple(wanted), strict=True):
        assert_close(torch.as_tensor(ours).detach().cpu(), theirs.detach())


@pytest.mark.parametrize("name", CALLS)
def test_values_and_gradients(name):
    ours, theirs, arguments = CALLS[name]
    passes = []
    for call, dtype in (ours, torch.float32), (theirs, torch.float64):
        inputs = leaves(arguments, dtype)
        results = as_tuple(call(*inputs))
        loss = sum(y.sin().sum() if y.abs().max() < 9 else y.sum() for y in results)
        passes.append(
            (*results, *torch.autograd.grad(loss, [x for x in inputs if x.requires_grad]))
        )
    assert_all_close(*passes)
    assert_all_close(ours(*(x.numpy() for x in arguments)), passes[1][: len(results)])


@pytest.mark.parametrize("name", ["paged", "varlen", "rope", "int4", "moe", "topk", "loss"])
@pytest.mark.parametrize("where", ["mesh", "h100"])
def test_other_machines(name, where, mesh):
    ours, theirs, arguments = CALLS[name]
    device, machine = ("cpu", mesh) if where == "mesh" else (DEVICE, where)
    found = ours(*(x.to(device) for x in arguments), machine=machine)
    assert_all_close(found, theirs(*leaves(arguments, torch.float64)))


def test_what_no_query_sees_may_be_nan():
    q, k, v = normal((3, 1, 4, 16), *PAGES)
    wanted = kt.paged_attention(q, k, v, LENGTHS, TABLE)
    for cache in k, v:
        cache[8, 6:] = cache[3, 1:] = cache[4, 1:] = torch.nan
    assert_close(kt.paged_attention(q, k, v, LENGTHS, TABLE), wanted)


def test_the_least_floats_end_with_infinity_and_nan():
    x = np.array([np.nan, 2, np.inf, -np.inf, 0, np.inf], "f")
    assert kt.topk(x, 6, largest=False).indices.tolist() == [3, 4, 1, 2, 5, 0]


def test_errors():
    q, k, v = normal((3, 1, 4, 16), *PAGES)
    with pytest.raises(IndexError, match="out of range"):
        kt.paged_attention(q, k, v, LENGTHS.clamp(min=17), TABLE)
    with pytest.raises(ValueError, match="cache_seqlens"):
        kt.paged_attention(q, k, v, 81, TABLE.clamp(0, 8))
    with pytest.raises(ValueError, match="cu_seqlens_q"):
        kt.varlen_attention(*normal((150, 2, 8), *[(180, 2, 8)] * 2), STARTS.flip(0), KEY_STARTS)
    with pytest.raises(ValueError, match="k is 9, but axis 1 of shape"):
        kt.topk(torch.zeros(2, 8), 9)
    with pytest.raises(ValueError, match=r"a\.size <= e\.size"):
        kt.moe(*normal((1, 8), (2, 12, 8), (2, 8, 6), (1, 2)), top_k=3)


@pytest.mark.parametrize("name", ["paged_attention", "varlen_attention"])
@pytest.mark.parametrize("window", [(-1, -1), (100, 0)])
def test_hidden_blocks_are_skipped(name, window):
    algorithm = getattr(kt.kernels, name)(causal=True, window_size=window)
    assert "skip this block unless" in kt.lower(algorithm)
    # A product under its mask would be no contraction.
    assert "sum(d, select(" not in kt.lower(kt.grad(algorithm)) or name == "paged_attention"
