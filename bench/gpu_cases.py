"""The rows of the GPU benchmark, in bf16. Most shapes are from real models, and some are ragged."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from types import FunctionType
from typing import Any

import kintile as kt
import production_formulas as formulas
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

Call = Callable[[], Any]


@dataclass
class Case:
    ours: Callable[..., Any]
    """Takes `schedule=`, if the case has a problem."""
    exact: Call
    """In float64, the leading corner of each result."""
    peers: dict[str, Call]
    """The fastest of them is the measure."""
    flops: float = 0
    moved_bytes: float = 0
    also: dict[str, Call] | None = None
    """Timed for comparison only."""
    problem: tuple[kt.Algorithm, dict[str, int]] | None = None
    """What to tune."""


def normal(*shape: int, scale: float = 1) -> Tensor:
    return (torch.randn(shape, device="cuda") * scale).bfloat16()


def by_inductor(function: Any) -> Any:
    """A copy of the code has a cache of its own, so no call pays for the guards of other shapes."""
    own = FunctionType(function.__code__.replace(), function.__globals__)
    return torch.compile(own, dynamic=False, fullgraph=True)


def flex(q: Tensor, k: Tensor, v: Tensor, score_mod: Any, blocks: Any, grouped: bool) -> Any:
    return flex_attention(q, k, v, score_mod, blocks, enable_gqa=grouped)


def flex_for(q: Tensor, k: Tensor, sees: Any, score_mod: Any = None) -> Callable[..., Tensor]:
    blocks = sees and create_block_mask(sees, None, None, q.shape[2], k.shape[2], "cuda")
    compiled = by_inductor(flex)
    return lambda *qkv: compiled(*qkv, score_mod, blocks, q.shape[1] != k.shape[1])


def sdpa(backend: SDPBackend, q: Tensor, k: Tensor, v: Tensor, causal: bool = False) -> Tensor:
    with sdpa_kernel(backend):
        return F.scaled_dot_product_attention(
            q, k, v, is_causal=causal, enable_gqa=q.shape[1] != k.shape[1]
        )


def plain_attention(q: Tensor, k: Tensor, v: Tensor, sees: Any, score_mod: Any = None) -> Tensor:
    h, i, j = (torch.arange(n, device="cuda") for n in (q.shape[1], q.shape[2], k.shape[2]))
    where = 0, h[:, None, None], i[:, None], j
    scores = q @ k.mT * q.shape[-1] ** -0.5
    scores = score_mod(scores, *where) if score_mod else scores
    return torch.softmax(scores.masked_fill(~sees(*where), -torch.inf) if sees else scores, -1) @ v


def first_group(q: Tensor, k: Tensor, v: Tensor, *like_q: Tensor) -> list[Tensor]:
    """One key head with its query heads, in float64."""
    members = q.shape[1] // k.shape[1]
    parts = q[:1, :members], k[:1, :1], v[:1, :1], *(x[:1, :members] for x in like_q)
    return [x.detach().double() for x in parts]


def is_causal(b: Any, h: Any, i: Any, j: Any) -> Any:
    return j <= i


def attention(b: int, h: int, g: int, length: int, d: int, causal: bool) -> Case:
    q, k, v = normal(b, h, length, d), normal(b, g, length, d), normal(b, g, length, d)
    sees = is_causal if causal else None
    sizes = {"b": b, "h": h, "i": length, "j": length, "d": d} | ({"g": g} if g != h else {})
    return Case(
        partial(kt.attention, q, k, v, causal=causal),
        lambda: plain_attention(*first_group(q, k, v), sees=sees),  # type: ignore[misc]
        {"flex": partial(flex_for(q, k, sees), q, k, v)},
        flops=4 * b * h * d * length**2 / (1 + causal),
        also={"cudnn": partial(sdpa, SDPBackend.CUDNN_ATTENTION, q, k, v, causal)},
        problem=(kt.kernels.attention(causal=causal, grouped=g != h), sizes),
    )


def gradients(function: Callable[..., Tensor], inputs: list[Tensor], cotangent: Tensor) -> Any:
    return torch.autograd.grad(function(*inputs), inputs, cotangent)


def training(b: int, h: int, g: int, length: int, d: int, causal: bool) -> Case:
    qkv = [normal(b, heads, length, d).requires_grad_() for heads in (h, g, g)]
    cotangent, sees = normal(b, h, length, d), is_causal if causal else None

    def exact() -> Any:
        *inputs, wide = first_group(*qkv, cotangent)
        function = partial(plain_attention, sees=sees)
        return gradients(function, [x.requires_grad_() for x in inputs], wide)

    cudnn = partial(sdpa, SDPBackend.CUDNN_ATTENTION, causal=causal)
    return Case(
        partial(gradients, partial(kt.attention, causal=causal), qkv, cotangent),
        exact,
        {"flex": partial(gradients, flex_for(qkv[0], qkv[1], sees), qkv, cotangent)},
        flops=14 * b * h * d * length**2 / (1 + causal),
        also={"cudnn": partial(gradients, cudnn, qkv, cotangent)},
    )


def decoding(b: int, h: int, g: int, keys: int, d: int) -> Case:
    q, k, v = normal(b, h, 1, d), normal(b, g, keys, d), normal(b, g, keys, d)
    backends = {"flash": SDPBackend.FLASH_ATTENTION, "cudnn": SDPBackend.CUDNN_ATTENTION}
    return Case(
        partial(kt.attention, q, k, v),
        lambda: plain_attention(*first_group(q, k, v), sees=None),  # type: ignore[misc]
        {name: partial(sdpa, backend, q, k, v) for name, backend in backends.items()},
        moved_bytes=k.nbytes + v.nbytes,
        problem=(kt.kernels.attention(), {"b": b, "h": h, "g": g, "i": 1, "j": keys, "d": d}),
    )


WINDOW, SOFTCAP, PREFIX = 1024, 50.0, 700
# For Kintile each takes dims and gives a formula; for FlexAttention, tensors and a tensor.
SEES: dict[str, Any] = {
    "window": lambda b, h, i, j: (j <= i) & (i - j < WINDOW),
    "alibi": is_causal,
    "prefix": lambda b, h, i, j: (j <= i) | (j < PREFIX),
}


def variant_in_kintile(name: str) -> kt.Algorithm:
    """As a user would write it; the compiler has never heard of it."""
    b, h, i, j, d, e = kt.dims("b h i j d e")
    q, k, v = kt.Input("q", b, h, i, d), kt.Input("k", b, h, j, d), kt.Input("v", b, h, j, e)
    s, p, o = kt.Func("s"), kt.Func("p"), kt.Func("o")
    score = kt.sum(d, q[b, h, i, d] * k[b, h, j, d]) * kt.rsqrt(d.size)
    if name == "window":
        score = SOFTCAP * kt.tanh(score / SOFTCAP)
    if name == "alibi":
        score = score + kt.exp((h + 1) * (-5.545177444479562 / h.size)) * (j - i)
    s[b, h, i, j] = kt.select(SEES[name](b, h, i, j), score, -kt.inf)
    p[b, h, i, j] = kt.exp(s[b, h, i, j] - kt.max(j, s[b, h, i, j]))
    o[b, h, i, e] = kt.sum(j, p[b, h, i, j] / kt.sum(j, p[b, h, i, j]) * v[b, h, j, e])
    return kt.Algorithm(name, inputs=[q, k, v], outputs=[o])


def by_schedule(algorithm: kt.Algorithm, *inputs: Tensor) -> Callable[..., Any]:
    kernels = {name: kt.compile(algorithm, schedule=name) for name in ("default", None)}
    return lambda schedule="default": kernels[schedule](*inputs)


def variant(name: str, b: int, h: int, length: int, d: int) -> Case:
    q, k, v = (normal(b, h, length, d) for _ in range(3))
    slopes = torch.exp2(-8 * torch.arange(1, h + 1, device="cuda") / h)
    score_mod = {
        "window": lambda score, *_: SOFTCAP * torch.tanh(score / SOFTCAP),
        "alibi": lambda score, _, head, i, j: score + slopes[head] * (j - i),
    }.get(name)
    algorithm, at = variant_in_kintile(name), torch.arange(length, device="cuda")
    return Case(
        by_schedule(algorithm, q, k, v),
        lambda: plain_attention(*first_group(q, k, v), sees=SEES[name], score_mod=score_mod),  # type: ignore[misc]
        {"flex": partial(flex_for(q, k, SEES[name], score_mod), q, k, v)},
        flops=4 * b * h * d * SEES[name](0, 0, at[:, None], at).sum().item(),
        problem=(algorithm, {"b": b, "h": h, "i": length, "j": length, "d": d, "e": d}),
    )


def paged(b: int, g: int, members: int, keys: int) -> Case:
    """FlexAttention reads the same keys in one piece, as it has no pages as small as these."""
    page, d = 16, 128
    q, pages = normal(b, g, members, d), normal(2, b * keys // page, g, page, d)
    table = torch.randperm(pages.shape[1], dtype=torch.int32, device="cuda").view(b, -1)
    lengths = torch.full((b,), keys, dtype=torch.int32, device="cuda")
    heads = q.view(b, -1, 1, d)
    k, v = (x[table].transpose(1, 2).reshape(b, g, keys, d) for x in pages)
    return Case(
        partial(kt.compile(formulas.paged_decoding()), q, *pages, table, lengths),
        lambda: plain_attention(*first_group(heads, k, v), sees=None).transpose(1, 2),  # type: ignore[misc]
        {"flex": partial(flex_for(heads, k, None), heads, k, v)},
        moved_bytes=pages.nbytes,
    )


def packed(h: int, length: int, documents: int, d: int) -> Case:
    """FlexAttention's block mask is made beforehand, and is not timed."""
    q, k, v = (normal(1, h, length, d) for _ in range(3))
    doc = torch.randint(documents, (length,), dtype=torch.int32, device="cuda").sort().values

    def sees(b: Any, h: Any, i: Any, j: Any) -> Any:
        return (j <= i) & (doc[i] == doc[j])

    return Case(
        partial(kt.compile(formulas.packed_documents()), q[0], k[0], v[0], doc),
        lambda: plain_attention(*first_group(q, k, v), sees=sees)[0],  # type: ignore[misc]
        {"flex": partial(flex_for(q, k, sees), q, k, v)},
        flops=2 * h * d * doc.bincount().square().sum().item(),
    )


def product(m: int, n: int, k: int, layout: str) -> Case:
    a = normal(m, k, scale=k**-0.5)
    b = normal(n, k).T if layout == "NT" else normal(k, n)
    return Case(
        partial(kt.matmul, a, b),
        lambda: a.double() @ b.double(),
        {"cublas": partial(torch.matmul, a, b)},
        flops=2 * m * n * k,
        problem=(kt.kernels.matmul(), {"i": m, "j": n, "k": k}) if layout == "NN" else None,
    )


BY_ROWS: dict[str, tuple[Any, Any, Callable[[], kt.Algorithm]]] = {
    "softmax": (kt.softmax, lambda x: x.softmax(-1), kt.kernels.softmax),
    "layer_norm": (
        kt.layer_norm,
        lambda x, weight, bias: F.layer_norm(x, weight.shape, weight, bias),
        partial(kt.kernels.layer_norm, weight=True, bias=True),
    ),
    "rms_norm": (
        partial(kt.rms_norm, eps=1e-6),
        lambda x, weight: F.rms_norm(x, weight.shape, weight, 1e-6),
        partial(kt.kernels.rms_norm, weight=True),
    ),
    "cross_entropy": (
        kt.cross_entropy,
        lambda x, labels: F.cross_entropy(x, labels, reduction="none"),
        kt.kernels.cross_entropy,
    ),
}


def widened(tensors: list[Tensor]) -> list[Tensor]:
    return [x.detach().double() if x.is_floating_point() else x for x in tensors]


def by_rows(name: str, rows: int, width: int) -> Case:
    ours, theirs, algorithm = BY_ROWS[name]
    x, is_loss = normal(rows, width), name == "cross_entropy"
    others = [normal(width) for _ in range(theirs.__code__.co_argcount - 1)]
    inputs = [x, torch.randint(width, (rows,), device="cuda")] if is_loss else [x, *others]
    return Case(
        partial(ours, *inputs),
        lambda: theirs(*widened(inputs)),
        {"inductor": partial(by_inductor(theirs), *inputs)},
        moved_bytes=x.nbytes * (2 - is_loss),
        problem=(algorithm(), {"i": rows, "j": width}),
    )


def linear_loss_in_pytorch(x: Tensor, w: Tensor, labels: Tensor) -> Tensor:
    return F.cross_entropy(x @ w.T, labels, reduction="none")


def linear_loss(tokens: int, classes: int, width: int) -> Case:
    inputs = [normal(tokens, width), normal(classes, width, scale=width**-0.5)]
    labels, cotangent = torch.randint(classes, (tokens,), device="cuda"), normal(tokens)

    def step(function: Any, inputs: list[Tensor]) -> Any:
        leaves = [x.requires_grad_() for x in inputs]
        return gradients(lambda x, w: function(x, w, labels), leaves, cotangent.to(leaves[0].dtype))

    return Case(
        partial(step, kt.compile(formulas.linear_loss()), inputs),
        lambda: step(linear_loss_in_pytorch, widened(inputs)),
        {"inductor": partial(step, by_inductor(linear_loss_in_pytorch), inputs)},
        flops=6 * tokens * classes * width,
    )


def row(function: Callable[..., Case], *shapes: tuple[Any, ...]) -> list[partial[Case]]:
    return [partial(function, *shape) for shape in shapes]


# Batch, query heads, key heads, length and head size.
PREFILL = [
    (16, 12, 12, 1024, 64),
    (4, 32, 8, 4096, 128),
    (4, 16, 16, 3000, 128),
    (2, 16, 16, 8192, 64),
    (1, 16, 16, 16384, 128),
]
VARIED = [(4, 16, 4096, 128), (2, 16, 8192, 64), (4, 16, 3000, 128), (1, 16, 16384, 64)]
NORMED = [(16384, 768), (8192, 4096), (4096, 8192), (5000, 5120), (10001, 1000)]

ROWS = {
    "attention": row(attention, *[(*shape, False) for shape in PREFILL]),
    "causal": row(attention, *[(*shape, True) for shape in PREFILL]),
    **{name: row(partial(variant, name), *VARIED) for name in SEES},
    "training": row(
        training, *[(*shape, causal) for shape in PREFILL[:4] for causal in (False, True)]
    ),
    "decoding": row(
        decoding,
        (16, 32, 8, 4096, 128),
        (8, 64, 8, 16384, 128),
        (1, 32, 8, 65536, 128),
        (4, 28, 4, 20011, 128),
        (32, 14, 2, 8192, 64),
    ),
    "paged": row(paged, (16, 8, 4, 4096), (64, 8, 4, 1024), (1, 8, 8, 65536)),
    "packed": row(packed, (16, 16384, 32, 128), (16, 8192, 32, 64), (32, 16384, 4, 128)),
    "matmul": row(
        product,
        (4096, 4096, 4096, "NN"),
        (1024, 1024, 1024, "NN"),
        (2048, 2048, 2048, "NT"),
        (8192, 8192, 8192, "NT"),
        (4096, 6144, 4096, "NT"),
        (3000, 5000, 1784, "NN"),
    ),
    **{name: row(partial(by_rows, name), *NORMED) for name in list(BY_ROWS)[:3]},
    "cross_entropy": row(
        partial(by_rows, "cross_entropy"),
        (8192, 32000),
        (4096, 50257),
        (2048, 128256),
        (16384, 1000),
    ),
    "linear_loss": row(
        linear_loss,
        (4096, 128256, 2048),
        (8192, 128256, 1024),
        (4096, 128256, 4096),
        (5000, 131072, 2304),
    ),
}
