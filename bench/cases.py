"""The rows of the benchmark. Most shapes are from real models, and some are ragged."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial
from typing import Any

import kintile as kt
import limits
import peers
import torch
import torch.nn.functional as F
from case import Case
from torch import Tensor


def exactly(function: Callable[..., Any], *tensors: Tensor) -> Callable[[], Any]:
    return lambda: function(*(tensor.double() for tensor in tensors))


def product_as_stored(layout: str) -> kt.Algorithm:
    """The tuner times row-major arrays, so a transposed operand has its dims the other way."""
    i, j, k = kt.dims("i j k")
    left, right = (k, i) if layout[0] == "T" else (i, k), (j, k) if layout[1] == "T" else (k, j)
    a, b, c = kt.Input("a", *left), kt.Input("b", *right), kt.Func("c")
    c[i, j] = kt.sum(k, a[left] * b[right])
    return kt.Algorithm("product", inputs=[a, b], outputs=[c])


def operands(m: int, n: int, k: int, layout: str) -> tuple[Tensor, Tensor]:
    a = torch.randn(k, m).T if layout[0] == "T" else torch.randn(m, k)
    return a, (torch.randn(n, k).T if layout[1] == "T" else torch.randn(k, n)) / k**0.5


def product(m: int, n: int, k: int, layout: str, dtype: torch.dtype = torch.float32) -> Case:
    a, b = (x.to(dtype) for x in operands(m, n, k, layout))
    return Case(
        f"{m}x{n}x{k} {layout}",
        partial(kt.matmul, a, b),
        exactly(torch.matmul, a, b),
        partial(peers.matmul, a, b),
        limits.roofline(2 * m * n * k, b) if m <= 16 else limits.fma_peak(2 * m * n * k),
        (product_as_stored(layout), {"i": m, "j": n, "k": k}),
    )


PRODUCTS = [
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
SKINNY_PRODUCTS = [
    (1, 4096, 4096, "NN"),
    (1, 4096, 4096, "NT"),
    (1, 3072, 768, "NN"),
    (4, 3072, 768, "NN"),
    (7, 2304, 768, "NT"),
    (16, 4096, 4096, "NN"),
    (16, 11008, 4096, "NT"),
]


def attention(
    b: int, h: int, g: int, i: int, j: int, d: int, causal: bool, dtype: torch.dtype = torch.float32
) -> Case:
    q = torch.randn(b, h, i, d).to(dtype)
    k, v = torch.randn(2, b, g, j, d).to(dtype)
    flops = 4 * b * h * d * (i * (i + 1) / 2 if causal else i * j)
    return Case(
        f"b{b} h{h}/{g} {i}x{j} d{d}",
        partial(kt.attention, q, k, v, causal=causal),
        exactly(partial(peers.sdpa, causal=causal), q, k, v),
        partial(peers.attention, q, k, v, causal),
        limits.roofline(flops, k, v) if i == 1 else limits.fma_peak(flops),
        (kt.kernels.attention(causal=causal), {"b": b, "h": h, "g": g, "i": i, "j": j, "d": d}),
    )


PREFILL = [
    (2, 12, 12, 512, 512, 64),
    (1, 12, 12, 1024, 1024, 64),
    (1, 16, 16, 577, 577, 80),
    (1, 8, 8, 2048, 2048, 128),
    (1, 4, 4, 4096, 4096, 64),
]
DECODE = [
    (1, 32, 8, 1, 4096, 128),
    (1, 14, 2, 1, 4096, 64),
    (4, 32, 4, 1, 4096, 64),
    (1, 24, 8, 1, 4099, 128),
]

WINDOW, SOFTCAP = 256, 50.0
WINDOWS = [(4, 2048, 64), (4, 2048, 128), (2, 2048, 256), (3, 2001, 80)]


@cache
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


def capped_window_in_pytorch(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    back = torch.arange(q.shape[-2])[:, None] - torch.arange(k.shape[-2])
    scores = SOFTCAP * torch.tanh(q @ k.mT * (q.shape[-1] ** -0.5 / SOFTCAP))
    return torch.softmax(scores.masked_fill((back < 0) | (back >= WINDOW), -torch.inf), -1) @ v


def capped_window(h: int, length: int, d: int) -> Case:
    q, k, v = torch.randn(3, h, length, d)
    algorithm = capped_window_in_kintile()
    kernels: dict[str, kt.Kernel] = {}

    def ours(schedule: Any = "default") -> Any:
        key = "default" if isinstance(schedule, str) else "tuned"
        if key not in kernels:
            kernels[key] = kt.compile(algorithm, schedule=schedule)
        return kernels[key](q, k, v)

    def others() -> peers.Peers:
        flex = peers.flex(
            q[None],
            k[None],
            v[None],
            lambda b, h, i, j: (j <= i) & (i - j < WINDOW),
            score_mod=lambda score, *_: SOFTCAP * torch.tanh(score * (1 / SOFTCAP)),
        )
        return {"eager": partial(capped_window_in_pytorch, q, k, v), **flex}

    visible = sum(min(row + 1, WINDOW) for row in range(length))
    return Case(
        f"h{h} {length} d{d}",
        ours,
        exactly(capped_window_in_pytorch, q, k, v),
        others,
        limits.fma_peak(4 * h * visible * d),
        (algorithm, {"h": h, "i": length, "j": length, "d": d, "e": d}),
    )


def softmax_in_pytorch(x: Tensor) -> Tensor:
    return torch.softmax(x, -1)


def layer_norm_in_pytorch(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return F.layer_norm(x, weight.shape, weight, bias)


def rms_norm_in_pytorch(x: Tensor, weight: Tensor) -> Tensor:
    return F.rms_norm(x, weight.shape, weight, eps=1e-6)


def by_rows(name: str, rows: int, width: int, dtype: torch.dtype = torch.float32) -> Case:
    choices: dict[str, tuple[Callable[..., Any], Callable[..., Tensor], int, kt.Algorithm]] = {
        "softmax": (kt.softmax, softmax_in_pytorch, 0, kt.kernels.softmax()),
        "layer_norm": (
            kt.layer_norm,
            layer_norm_in_pytorch,
            2,
            kt.kernels.layer_norm(weight=True, bias=True),
        ),
        "rms_norm": (
            partial(kt.rms_norm, eps=1e-6),
            rms_norm_in_pytorch,
            1,
            kt.kernels.rms_norm(weight=True),
        ),
    }
    ours, theirs, vectors, algorithm = choices[name]
    tensors = [torch.randn(rows, width).to(dtype), *torch.randn(vectors, width).to(dtype)]
    return Case(
        f"{rows}x{width}",
        partial(ours, *tensors),
        exactly(theirs, *tensors),
        partial(peers.by_rows, theirs, *tensors),
        limits.copying(tensors[0]),
        (algorithm, {"i": rows, "j": width}),
    )


def softmax_into(rows: int, width: int) -> Case:
    """Every contender writes to one array that is already in memory."""
    x, out = torch.randn(rows, width), torch.zeros(rows, width)
    return Case(
        f"{rows}x{width}",
        partial(kt.softmax, x, out=out),
        exactly(softmax_in_pytorch, x),
        partial(peers.softmax_into, x, out),
        limits.copying(x),
        (kt.kernels.softmax(), {"i": rows, "j": width}),
    )


SOFTMAXES = [(128, 1024), (6144, 512), (2364, 197), (64, 50257), (4096, 4096)]
NORMS = [(512, 768), (1576, 1024), (333, 5120), (4096, 4096)]

NARROW: dict[str, Callable[..., Case]] = {
    "matmul": partial(product, 512, 3072, 768, "NT"),
    "skinny matmul": partial(product, 4, 4096, 4096, "NT"),
    "attention": partial(attention, *PREFILL[1], False),
    "causal": partial(attention, *PREFILL[2], True),
    "decoding": partial(attention, *DECODE[0], False),
    "softmax": partial(by_rows, "softmax", *SOFTMAXES[1]),
    "layer norm": partial(by_rows, "layer_norm", *NORMS[1]),
    "RMS norm": partial(by_rows, "rms_norm", *NORMS[3]),
}


def narrow(dtype: torch.dtype) -> Iterator[Case]:
    """The one peer is our own kernel in f32."""
    for name, make in NARROW.items():
        case = make(dtype=dtype)
        yield replace(
            case,
            name=f"{name} {case.name}",
            peers=partial(dict, f32=make().ours),
            limits={},
            problem=None,
            tolerance=2 * torch.finfo(dtype).eps,
        )


ROWS: dict[str, Callable[[], Iterator[Case]]] = {
    "matmul": lambda: (product(*shape) for shape in PRODUCTS),
    "skinny_matmul": lambda: (product(*shape) for shape in SKINNY_PRODUCTS),
    "attention": lambda: (attention(*shape, False) for shape in PREFILL),
    "causal_attention": lambda: (attention(*shape, True) for shape in PREFILL),
    "capped_window": lambda: (capped_window(*shape) for shape in WINDOWS),
    "decoding": lambda: (attention(*shape, False) for shape in DECODE),
    "softmax": lambda: (by_rows("softmax", *shape) for shape in SOFTMAXES),
    "softmax_out": lambda: (softmax_into(*shape) for shape in SOFTMAXES),
    "layer_norm": lambda: (by_rows("layer_norm", *shape) for shape in NORMS),
    "rms_norm": lambda: (by_rows("rms_norm", *shape) for shape in NORMS),
    "bf16": partial(narrow, torch.bfloat16),
    "f16": partial(narrow, torch.float16),
}
