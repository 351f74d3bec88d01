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
        partial(ours, *tensors, schedule="default"),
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
    "decoding": partial(attention_cases, DECODE, causal=False),
    "softmax": softmax,
    "layer_norm": layer_norm,
    "rms_norm": rms_norm,
}
