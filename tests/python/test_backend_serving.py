"""The backend on selections, bits, cache updates and flex_attention."""

import kintile as kt
import pytest
import torch
from models import assert_near, strict
from torch.nn.attention.flex_attention import (
    AuxRequest,
    BlockMask,
    create_block_mask,
    flex_attention,
)

pytestmark = [pytest.mark.usefixtures("fresh_dynamo"), pytest.mark.filterwarnings("ignore:flex_")]


def test_selections_and_long_sums():
    def sample(x):
        values, places = (x * 2).topk(5)
        return values, places, x.topk(2, 0, False).indices, x.argmax(), x.argmin(1), x.cumsum(1)

    x = torch.randn(3, 1000, requires_grad=True)
    found, wanted = strict(sample)(x), sample(x)
    torch.testing.assert_close(found, wanted, atol=1e-4, rtol=1e-5)
    gradients = [torch.autograd.grad(y[0].sum() + y[5].mean(), x) for y in (found, wanted)]
    torch.testing.assert_close(*gradients)


def test_bits_and_bytes():
    def unpack(w, x):
        both = torch.stack([w & 15, w >> 4]).to(torch.int8) - 8
        return both, ~w ^ (w << 3), w.any(0), (x.float() * 3).round(), w + w

    w, x = torch.arange(256).byte().view(16, 16), torch.randn(99).to(torch.float8_e4m3fn)
    torch.testing.assert_close(strict(unpack)(w, x), unpack(w, x), atol=0, rtol=0)


def by_index(cache, rows, places):
    cache.index_copy_(2, places, rows)
    return cache[1].sum(0)


def by_layer(cache, rows, places):
    cache[0][:, places] = rows[0] * 2
    before = cache.amax(0) + 1
    cache[1, :, 3:5] = rows[1]
    return before * cache[1]


def reading_the_old(cache, rows, places):
    changed = cache.index_copy(2, places, rows)
    difference = changed - cache
    cache.copy_(changed)
    return difference


def returning_the_new(cache, rows, places):
    changed = cache.index_copy(2, places, rows)
    cache.copy_(changed)
    return changed


def shifting(cache, rows, places):
    cache[:, :, 1:] = cache[:, :, :-1].clone()
    return rows + 1


@pytest.mark.parametrize("step", [by_index, by_layer, reading_the_old, returning_the_new, shifting])
def test_cache_updates(step):
    cache, rows, places = torch.randn(2, 3, 9, 4), torch.randn(2, 3, 2, 4), torch.tensor([7, 1])
    ours, theirs = cache.clone(), cache.clone()
    found = strict(step)(ours, rows, places)
    assert_near(found, step(theirs, rows, places))
    assert torch.equal(ours, theirs)
    assert found.data_ptr() != ours.data_ptr()


def test_an_update_does_not_pass_over_the_cache(mesh):
    def append(cache, rows, places):
        cache[1][:, places] = rows * 2

    cache, rows = torch.zeros(2, 3, 4096, 8), torch.ones(3, 2, 8)
    with kt.recording() as report:
        torch.compile(append, backend="kintile", options={"machine": mesh})(
            cache, rows, torch.tensor([7, 1])
        )
    assert 0 < report.dram_bytes < cache.nbytes / 100
    assert cache.sum() == 2 * rows.sum()


def dense(q, k, v, score_mod, visible):
    k, v = (x.repeat_interleave(q.shape[1] // k.shape[1], 1) for x in (k, v))
    scores = q @ k.mT * q.shape[3] ** -0.5
    scores = score_mod(scores, *torch.meshgrid(*map(torch.arange, scores.shape), indexing="ij"))
    scores = scores.masked_fill(~visible, -torch.inf)
    return scores.softmax(-1).nan_to_num() @ v, scores.logsumexp(-1)


@pytest.mark.parametrize("dynamic", [False, True])
def test_flex_attention_is_one_kernel(dynamic):
    q, (k, v) = torch.randn(2, 4, 200, 16), torch.randn(2, 2, 2, 200, 16)
    slopes, bias, doc = torch.rand(4) / 9, torch.randn(2, 200), torch.arange(200) // 70

    def score_mod(score, b, h, i, j):
        return 5 * torch.tanh(score / 5) - slopes[h] * (i - j).abs() + bias[b, j - i]

    def mask_mod(b, h, i, j):
        return (j < i) & (doc[i] == doc[j])

    def attend(q, k, v, mask):
        out, aux = flex_attention(
            q, k, v, score_mod, mask, enable_gqa=True, return_aux=AuxRequest(lse=True)
        )
        return out, aux.lse

    mask = create_block_mask(mask_mod, None, None, 200, 200, "cpu")
    with kt.recording() as report:
        found = torch.compile(attend, backend="kintile", options={"strict": True}, dynamic=dynamic)(
            q, k, v, mask
        )
    assert [name for name, _ in report.kernels].count("flex_attention") == 1
    visible = mask_mod(0, 0, torch.arange(200)[:, None], torch.arange(200))
    torch.testing.assert_close(found, dense(q, k, v, score_mod, visible), atol=1e-5, rtol=1e-5)


def test_a_block_mask_hides_what_it_does_not_list():
    q, k, v = torch.randn(3, 1, 2, 96, 8)
    listed = torch.tensor([[[[0, 9, 9], [2, 0, 9], [1, 9, 9]]]], dtype=torch.int32) % 3
    mask = BlockMask.from_kv_blocks(
        torch.tensor([[[1, 2, 1]]], dtype=torch.int32), listed, BLOCK_SIZE=32
    )
    visible = torch.tensor([[1, 0, 0], [1, 0, 1], [0, 1, 0]]).kron(torch.ones(32, 32)).bool()
    found = strict(flex_attention)(q, k, v, block_mask=mask)
    assert_near(found, dense(q, k, v, lambda score, *_: score, visible)[0])


def test_a_score_mod_that_is_no_formula_is_left_to_pytorch(caplog):
    q, table = torch.randn(1, 2, 20, 8), torch.randn(2, 5)

    def attend(q):
        return flex_attention(q, q, q, lambda score, b, h, i, j: score + table[h].sum())

    assert_near(torch.compile(attend, backend="kintile")(q), attend(q))
    assert "cannot make flex_attention one kernel" in caplog.text
