"""The rows of the benchmark for bf16 and int8 products."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial

import cases
import kintile as kt
import limits
import peers
import torch
from case import Case

BF16_TOLERANCE = 2 * torch.finfo(torch.bfloat16).eps
# The largest would only take time.
PRODUCTS = cases.PRODUCTS[:-1]


def bf16_product(m: int, n: int, k: int, layout: str) -> Case:
    """PyTorch hands a bf16 product to oneDNN, unless it has one row."""
    a, b = (x.bfloat16() for x in cases.operands(m, n, k, layout))
    flops = 2 * m * n * k
    return Case(
        f"{m}x{n}x{k} {layout}",
        partial(kt.matmul, a, b),
        cases.exactly(torch.matmul, a, b),
        lambda: {
            "eager": partial(torch.matmul, a, b),
            "oneDNN": partial(peers.onednn_matmul, a, b),
        },
        limits.roofline(0, b) if m <= 16 else limits.dot_peak(flops),
        tolerance=BF16_TOLERANCE,
    )


def bf16_attention(b: int, h: int, g: int, i: int, j: int, d: int, causal: bool) -> Case:
    flops = 4 * b * h * d * (i * (i + 1) / 2 if causal else i * j)
    case = cases.attention(b, h, g, i, j, d, causal, torch.bfloat16)
    return replace(case, limits=limits.dot_peak(flops), problem=None, tolerance=BF16_TOLERANCE)


@cache
def int8_kernel() -> kt.Kernel:
    i, j, k = kt.dims("i j k")
    a, b, c = kt.Input("a", i, k, dtype="int8"), kt.Input("b", k, j, dtype="int8"), kt.Func("c")
    c[i, j] = kt.cast(kt.sum(k, a[i, k] * b[k, j]), "int32")
    return kt.compile(kt.Algorithm("int8_product", [a, b], [c]))


def int8_product(m: int, n: int, k: int, layout: str) -> Case:
    a, b = (x.uniform_(-128, 127).to(torch.int8) for x in cases.operands(m, n, k, layout))
    return Case(
        f"{m}x{n}x{k} {layout}",
        partial(int8_kernel(), a, b),
        cases.exactly(torch.matmul, a, b),
        lambda: {"oneDNN": partial(torch._int_mm, a, b)},
        limits.dot_peak(m * n * k),
        tolerance=1e-12,
    )


ROWS: dict[str, Callable[[], Iterator[Case]]] = {
    "bf16_matmul": lambda: (bf16_product(*shape) for shape in PRODUCTS),
    "bf16_skinny_matmul": lambda: (bf16_product(*shape) for shape in cases.SKINNY_PRODUCTS),
    "bf16_attention": lambda: (bf16_attention(*shape, False) for shape in cases.PREFILL),
    "bf16_causal_attention": lambda: (bf16_attention(*shape, True) for shape in cases.PREFILL),
    "int8_matmul": lambda: (int8_product(*shape) for shape in PRODUCTS),
}
