"""The shapes of the benchmark, most of them from real models, and the peers for each."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import kintile as kt
import torch
import torch.nn.functional as F

Call = Callable[[], torch.Tensor]


@dataclass
class Case:
    name: str
    ours: Call
    peers: dict[str, Call]
    exact: Call
    flops: float = 0
    tolerance: float = 1e-4


def case(
    name: str,
    ours: Callable[..., torch.Tensor],
    peer: Callable[..., torch.Tensor],
    *tensors: torch.Tensor,
    flops: float = 0,
) -> Case:
    return Case(
        name,
        partial(ours, *tensors),
        {"PyTorch": partial(peer, *tensors)},
        lambda: peer(*(tensor.double() for tensor in tensors)),
        flops,
    )


def products(shapes: list[tuple[int, int, int, str]]) -> Iterator[Case]:
    for m, n, k, layout in shapes:
        a = torch.randn(k, m).T if layout[0] == "T" else torch.randn(m, k)
        b = (torch.randn(n, k).T if layout[1] == "T" else torch.randn(k, n)) / k**0.5
        yield case(f"{m}x{n}x{k} {layout}", kt.matmul, torch.matmul, a, b, flops=2 * m * n * k)


def matmul() -> Iterator[Case]:
    return products(
        [
            (256, 256, 256, "NN"),
            (512, 512, 512, "NT"),
            (1024, 1024, 1024, "NN"),
            (1000, 1111, 777, "NN"),
            (1024, 1024, 1024, "TN"),
            (512, 3072, 768, "NT"),
            (197, 768, 3072, "NT"),
            (2048, 2048, 2048, "NN"),
            (4096, 4096, 4096, "NT"),
        ]
    )


def skinny_matmul() -> Iterator[Case]:
    return products(
        [
            (1, 4096, 4096, "NN"),
            (1, 4096, 4096, "NT"),
            (4, 3072, 768, "NN"),
            (7, 2304, 768, "NT"),
            (16, 4096, 4096, "NN"),
            (16, 11008, 4096, "NT"),
        ]
    )


def attention_cases(shapes: list[tuple[int, ...]], causal: bool) -> Iterator[Case]:
    for batch, heads, key_heads, queries, keys, dim in shapes:
        q = torch.randn(batch, heads, queries, dim)
        k, v = torch.randn(2, batch, key_heads, keys, dim)
        peer = partial(
            F.scaled_dot_product_attention, is_causal=causal, enable_gqa=heads != key_heads
        )
        visible = queries * (queries + 1) / 2 if causal else queries * keys
        name = f"b{batch} h{heads}/{key_heads} {queries}x{keys} d{dim}"
        ours = partial(kt.attention, causal=causal)
        yield case(name, ours, peer, q, k, v, flops=4 * batch * heads * visible * dim)


PREFILL: list[tuple[int, ...]] = [
    (2, 12, 12, 512, 512, 64),
    (1, 12, 12, 1024, 1024, 64),
    (1, 16, 16, 577, 577, 80),
    (1, 8, 8, 2048, 2048, 128),
    (1, 4, 4, 4096, 4096, 64),
]
DECODE: list[tuple[int, ...]] = [
    (1, 32, 8, 1, 4096, 128),
    (1, 14, 2, 1, 4096, 64),
    (4, 32, 4, 1, 4096, 64),
    (1, 24, 8, 1, 4099, 128),
]


WINDOW, SOFTCAP = 256, 50.0


def capped_window_in_kintile() -> kt.Algorithm:
    """As a user would write it; the compiler has never heard of it."""
    h, i, j, d, e = kt.dims("h i j d e")
    q, k, v = kt.Input("q", h, i, d), kt.Input("k", h, j, d), kt.Input("v", h, j, e)
    s, p, o = kt.Func("s"), kt.Func("p"), kt.Func("o")
    score = kt.sum(d, q[h, i, d] * k[h, j, d]) * (kt.rsqrt(d.size) / SOFTCAP)
    s[h, i, j] = kt.select((j <= i) & (i - j < WINDOW), SOFTCAP * kt.tanh(score), -kt.inf)
    p[h, i, j] = kt.exp(s[h, i, j] - kt.max(j, s[h, i, j]))
    o[h, i, e] = kt.sum(j, p[h, i, j] / kt.sum(j, p[h, i, j]) * v[h, j, e])
    return kt.Algorithm("capped_window", inputs=[q, k, v], outputs=[o])


def capped_window_in_pytorch(
    hidden: torch.Tensor, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor
) -> torch.Tensor:
    scores = SOFTCAP * torch.tanh(q @ k.mT * (q.shape[-1] ** -0.5 / SOFTCAP))
    return torch.softmax(scores.masked_fill_(hidden, -torch.inf), -1) @ v


def capped_window() -> Iterator[Case]:
    kernel = kt.compile(capped_window_in_kintile(), schedule="default")
    for heads, length, dim in [(4, 2048, 64), (4, 2048, 128), (2, 2048, 256), (3, 2001, 80)]:
        back = torch.arange(length)[:, None] - torch.arange(length)
        peer = partial(capped_window_in_pytorch, (back < 0) | (back >= WINDOW))
        tensors = torch.randn(3, heads, length, dim)
        yield case(f"h{heads} {length} d{dim}", kernel, peer, *tensors)


def softmax() -> Iterator[Case]:
    for shape in [(128, 1024), (6144, 512), (2364, 197), (64, 50257), (4096, 4096)]:
        x = torch.randn(shape)
        yield case(f"{shape[0]}x{shape[1]}", kt.softmax, partial(torch.softmax, dim=-1), x)


NORM_SHAPES = [(512, 768), (1576, 1024), (333, 5120), (4096, 4096)]


def layer_norm() -> Iterator[Case]:
    for rows, width in NORM_SHAPES:
        tensors = torch.randn(rows, width), torch.randn(width), torch.randn(width)
        yield case(
            f"{rows}x{width}",
            kt.layer_norm,
            lambda x, w, b: F.layer_norm(x, w.shape, w, b),
            *tensors,
        )


def rms_norm() -> Iterator[Case]:
    for rows, width in NORM_SHAPES:
        tensors = torch.randn(rows, width), torch.randn(width)
        yield case(f"{rows}x{width}", kt.rms_norm, lambda x, w: F.rms_norm(x, w.shape, w), *tensors)


ROWS: dict[str, Callable[[], Iterator[Case]]] = {
    "matmul": matmul,
    "skinny_matmul": skinny_matmul,
    "attention": partial(attention_cases, PREFILL, causal=False),
    "causal_attention": partial(attention_cases, PREFILL, causal=True),
    "capped_window": capped_window,
    "decoding": partial(attention_cases, DECODE, causal=False),
    "softmax": softmax,
    "layer_norm": layer_norm,
    "rms_norm": rms_norm,
}
