"""The ready calls of serving systems, each with the same call in PyTorch and its arguments."""

from functools import partial

import kintile as kt
import torch
import torch.nn.functional as F


def attend(q, k, v, causal=False, window_size=(-1, -1), softcap=0.0, softmax_scale=None):
    """One sequence, on [length, heads, dim]."""
    k, v = (x.repeat_interleave(q.shape[1] // x.shape[1], 1) for x in (k, v))
    scores = torch.einsum("ihd,jhd->hij", q, k) * (softmax_scale or q.shape[2] ** -0.5)
    scores = softcap * torch.tanh(scores / softcap) if softcap else scores
    ahead = torch.arange(len(k)) - (torch.arange(len(q)) + len(k) - len(q))[:, None]
    left, right = (side if side >= 0 else 10**9 for side in window_size)
    visible = (ahead >= -left) & (ahead <= (0 if causal else right))
    weights = scores.exp() * visible
    return torch.einsum("hij,jhe->ihe", weights / weights.sum(2, True).clamp(min=1e-300), v)


def paged(q, k, v, lengths, table, **options):
    def keys(cache, at):
        return cache[table[at, : -(-lengths[at] // cache.shape[1])]].flatten(0, 1)[: lengths[at]]

    rows = range(len(q))
    return torch.stack([attend(q[at], keys(k, at), keys(v, at), **options) for at in rows])


def varlen(q, k, v, rows, keys, **options):
    parts = [x.split(ends.diff().tolist()) for x, ends in ((q, rows), (k, keys), (v, keys))]
    return torch.cat([attend(*part, **options) for part in zip(*parts, strict=True)])


def linear(q, k, v, g, state):
    rows = []
    for step in range(q.shape[1]):
        decay = g[:, step].exp().reshape(*state.shape[:2], -1, 1)
        state = decay * state + k[:, step, :, :, None] * v[:, step, :, None]
        rows.append((q[:, step, :, :, None] * state).sum(2) * q.shape[3] ** -0.5)
    return torch.stack(rows, 1), state


def rope(x, cos, sin, positions, interleaved=False):
    pairs = cos.shape[1]
    first = torch.arange(pairs) * (2 if interleaved else 1)
    second = first + (1 if interleaved else pairs)
    turned = torch.complex(x[..., first], x[..., second])
    turned = turned * torch.complex(cos, sin)[positions][..., None, :]
    return x.index_copy(-1, first, turned.real).index_copy(-1, second, turned.imag)


def quantized(x, w, scales, zeros=None):
    if w.dtype == torch.int32:
        w = (w[:, None] >> 4 * torch.arange(8)[:, None] & 15).flatten(0, 1) - 8 * (zeros is None)
    levels = w.unflatten(0, (len(scales), -1)) - (0 if zeros is None else zeros[:, None])
    return x @ (levels * scales[:, None]).flatten(0, 1)


def moe(x, w1, w2, logits, top_k=2, renormalize=True):
    shares, experts = logits.softmax(-1).topk(top_k)
    shares = shares / shares.sum(-1, True) if renormalize else shares
    gate, up = torch.einsum("td,taud->tau", x, w1[experts]).chunk(2, -1)
    return torch.einsum("ta,taf,tadf->td", shares, F.silu(gate) * up, w2[experts])


def normal(*shapes):
    generator = torch.Generator().manual_seed(len(shapes))
    return [torch.randn(shape, generator=generator) for shape in shapes]


def integers(low, high, shape, dtype):
    return torch.randint(low, high, shape, dtype=dtype, generator=torch.Generator().manual_seed(0))


def both(ours, theirs, arguments, **options):
    return partial(ours, **options), partial(theirs, **options), arguments


LENGTHS = torch.tensor([70, 1, 33], dtype=torch.int32)
# Entries that no query sees are out of range.
TABLE = torch.tensor([[7, 2, 0, 5, 8], [3, -1, -1, 99, 99], [1, 6, 4, -1, -1]], dtype=torch.int32)
PAGES = (9, 16, 2, 16), (9, 16, 2, 16)
STARTS = torch.tensor([0, 70, 70, 73, 150], dtype=torch.int32)
KEY_STARTS = torch.tensor([0, 90, 95, 96, 180], dtype=torch.int32)
WORDS = integers(-(2**31), 2**31, (16, 40), torch.int32)
LABELS = integers(0, 150, (40,), torch.int64).index_fill(0, torch.tensor(3), -100)
*SEQUENCE, GATE, STATE = normal(*[(2, 70, 2, 16)] * 4, (2, 2, 16, 16))
ANGLES = normal((12, 4))[0]
ROTARY = [*normal((2, 5, 3, 10)), ANGLES.cos(), ANGLES.sin(), integers(0, 12, (2, 5), torch.int64)]


def gated(q, k, v, g, state):
    return kt.linear_attention(q, k, v, g, initial_state=state, output_final_state=True)


CALLS = {
    "paged": both(kt.paged_attention, paged, [*normal((3, 1, 4, 16), *PAGES), LENGTHS, TABLE]),
    "paged window": both(
        kt.paged_attention,
        paged,
        [*normal((3, 3, 2, 16), *PAGES), LENGTHS, TABLE],
        causal=True,
        window_size=(20, -1),
        softcap=5.0,
        softmax_scale=0.3,
    ),
    "varlen": both(
        kt.varlen_attention,
        varlen,
        [*normal((150, 4, 16), (180, 2, 16), (180, 2, 16)), STARTS, KEY_STARTS],
        causal=True,
    ),
    "linear": (gated, linear, [*SEQUENCE, -GATE[..., 0].abs() / 9, STATE]),
    "linear by channel": (gated, linear, [*SEQUENCE, -GATE.abs() / 9, STATE]),
    "rope": both(kt.rope, rope, ROTARY),
    "rope interleaved": both(kt.rope, rope, ROTARY, interleaved=True),
    "int4": both(kt.quantized_matmul, quantized, [*normal((3, 128)), WORDS, *normal((4, 40))]),
    "int8 with zeros": both(
        kt.quantized_matmul,
        quantized,
        [*normal((20, 64)), integers(-128, 128, (64, 40), torch.int8), *normal((2, 40), (2, 40))],
    ),
    "moe": both(kt.moe, moe, [x / 3 for x in normal((50, 16), (4, 48, 16), (4, 16, 24), (50, 4))]),
    "moe for one token": both(
        kt.moe, moe, normal((1, 8), (5, 12, 8), (5, 8, 6), (1, 5)), top_k=3, renormalize=False
    ),
    "topk": both(kt.topk, torch.topk, normal((3, 300)), k=5),
    "least": both(kt.topk, torch.topk, normal((70, 3)), k=4, dim=0, largest=False),
    "loss": (
        kt.linear_cross_entropy,
        lambda x, w, labels: F.cross_entropy(x @ w.T, labels, reduction="none"),
        [*normal((40, 16), (150, 16)), LABELS],
    ),
}
