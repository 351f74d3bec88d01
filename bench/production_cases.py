"""Paged, packed, quantised, routed and recurrent kernels, from their formulas and untuned."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import cycle
from typing import Any

import kintile as kt
import numpy as np
import production_formulas as formulas
import torch
import torch.nn.functional as F
from case import Case
from peers import Peers, compiled
from torch import Tensor

# Weights that take turns until they have left every cache.
COLD_BYTES = 256 << 20


def on_host(algorithm: kt.Algorithm) -> kt.Kernel:
    return kt.compile(algorithm, kt.Machine("host"))


def doubled(*tensors: Tensor) -> Any:
    return [x.double() if x.is_floating_point() else x for x in tensors]


def eager_and_inductor(function: Callable[..., Any], *tensors: Tensor) -> Peers:
    return {"eager": partial(function, *tensors), "Inductor": partial(compiled(function), *tensors)}


def paged_case(batch: int, length: int) -> Case:
    groups, members, page, width = 8, 4, 16, 128
    q = torch.randn(batch, groups, members, width)
    k, v = torch.randn(2, batch * length // page, groups, page, width)
    table = torch.randperm(len(k), dtype=torch.int32).view(batch, -1)
    lengths = torch.full((batch,), length, dtype=torch.int32)
    heads = q.view(batch, -1, 1, width)
    rows = [x[table].transpose(1, 2).reshape(batch, groups, length, width) for x in (k, v)]
    grouped = partial(F.scaled_dot_product_attention, enable_gqa=True)
    return Case(
        f"{batch} sequences of {length}",
        partial(on_host(formulas.paged_decoding()), q, k, v, table, lengths),
        lambda: grouped(*doubled(heads, *rows)).view_as(q),
        lambda: {"contiguous": partial(kt.attention, heads, *rows)},
    )


def packed_case(name: str, lengths: list[int], width: int) -> Case:
    q, k, v = torch.randn(3, 4, sum(lengths), width)
    doc = torch.arange(len(lengths), dtype=torch.int32).repeat_interleave(torch.tensor(lengths))
    documents = list(zip(*(x[None].split(lengths, 2) for x in (q, k, v)), strict=True))
    causal = partial(F.scaled_dot_product_attention, is_causal=True)
    return Case(
        name,
        partial(on_host(formulas.packed_documents()), q, k, v, doc),
        lambda: torch.cat([causal(*doubled(*one)) for one in documents], 2)[0],
        lambda: {"in turn": lambda: [kt.attention(a, b, c, causal=True) for a, b, c in documents]},
    )


def packed_cases() -> Iterator[Case]:
    yield packed_case("32 of 128 tokens", [128] * 32, 64)
    yield packed_case("32 of 32 to 256 tokens", torch.randint(32, 257, (32,)).tolist(), 64)
    yield packed_case("32 of 128 to 1024 tokens", torch.randint(128, 1025, (32,)).tolist(), 128)


def int4_case(rows: int, size: int = 4096) -> Case:
    x, scale = torch.randn(rows, size), torch.rand(size // formulas.GROUP, size)
    words = torch.randint(-(2**31), 2**31, (size // 8, size), dtype=torch.int32)
    nibbles = (words[:, None] >> 4 * torch.arange(8)[:, None] & 15).view(size, size)
    w = (nibbles - 8) * scale.repeat_interleave(formulas.GROUP, 0)
    packed = cycle([(words.clone(), scale.clone()) for _ in range(COLD_BYTES // words.nbytes)])
    plain = cycle([w.clone() for _ in range(COLD_BYTES // w.nbytes)])
    kernel = on_host(formulas.int4_matmul())
    return Case(
        f"{rows} x {size} x {size}",
        lambda: kernel(x, *next(packed)),
        lambda: x.double() @ w.double(),
        lambda: {"our f32": lambda: kt.matmul(x, next(plain))},
    )


def expert_by_expert(library: Any, x: Any, w: Any, expert: Any, gate: Any) -> Any:
    y = library.zeros((len(x), w.shape[2]), dtype=x.dtype)
    for at, matrix in enumerate(w):
        rows, places = library.where(expert == at)
        y[rows] += gate[rows, places, None] * (x[rows] @ matrix)
    return y


def experts_case(tokens: int, count: int, width: int) -> Case:
    x, w = torch.randn(tokens, width), torch.randn(count, width, width)
    gate, expert = torch.randn(tokens, count).softmax(1).topk(2)
    inputs = x, w, expert.int(), gate
    return Case(
        f"{tokens} tokens, {count} of {width} x {width}",
        partial(on_host(formulas.experts()), *inputs),
        lambda: expert_by_expert(torch, *doubled(*inputs)),
        # Inductor cannot capture shapes that depend on the routing.
        lambda: {
            "eager": partial(expert_by_expert, torch, *inputs),
            "NumPy": partial(expert_by_expert, np, *(x.numpy() for x in inputs)),
        },
    )


def append_case(length: int) -> Case:
    new, cache = torch.randn(4, 8, 128), torch.randn(4, 8, length, 128)
    place = torch.randint(length, (4,), dtype=torch.int32)
    kernel = on_host(formulas.cache_append())
    is_new = torch.arange(length)[:, None] == place[:, None, None, None]
    before = cache.clone()
    return Case(
        f"cache of {length}",
        partial(kernel, new, cache, place, out=cache),
        lambda: torch.where(is_new, new[:, :, None], before),
        lambda: {"eager": partial(cache.transpose(1, 2).index_put_, (torch.arange(4), place), new)},
    )


def partition_and_sort(z: Any, count: int) -> Any:
    where = np.argpartition(z, -count)[:, -count:]
    values = np.take_along_axis(z, where, 1)
    order = np.argsort(-values)
    return np.take_along_axis(values, order, 1), np.take_along_axis(where, order, 1)


def top_case(rows: int, count: int = 50) -> Case:
    z = torch.randn(rows, 128 << 10)
    return Case(
        f"top {count} of 128k, {rows} rows",
        partial(on_host(formulas.top(count)), z),
        lambda: tuple(part[:, :count] for part in z.sort(descending=True, stable=True)),
        lambda: {
            **eager_and_inductor(lambda z: z.topk(count), z),
            "NumPy": partial(partition_and_sort, z.numpy(), count),
        },
    )


def in_chunks(q: Tensor, k: Tensor, v: Tensor, decay: Tensor, size: int = 64) -> Any:
    q, k, v = (x.unflatten(1, (-1, size)) for x in (q, k, v))
    fall = decay.log().unflatten(1, (-1, size)).cumsum(2)[..., None]
    weights = (q @ k.mT * (fall - fall.mT).exp()).tril()
    totals = (k * (fall[:, :, -1:] - fall).exp()).mT @ v
    states = [torch.zeros_like(totals[:, 0])]
    for at in range(q.shape[1] - 1):
        states.append(states[-1] * fall[:, at, -1:].exp() + totals[:, at])
    return (weights @ v + q * fall.exp() @ torch.stack(states, 1)).flatten(1, 2)


def linear_case(heads: int, width: int) -> Case:
    inputs = *torch.randn(3, heads, 4096, width), 0.9 + 0.1 * torch.rand(heads, 4096)
    return Case(
        f"{heads} heads of {width}, length 4096",
        partial(on_host(formulas.linear_attention()), *inputs),
        lambda: in_chunks(*doubled(*inputs)),
        lambda: eager_and_inductor(in_chunks, *inputs),
    )


def with_gradients(loss: Callable[..., Tensor], x: Tensor, w: Tensor, label: Tensor) -> Any:
    leaves = x.detach().requires_grad_(), w.detach().requires_grad_()
    return torch.autograd.grad(loss(*leaves, label).sum(), leaves)


def loss_of_logits(x: Tensor, w: Tensor, label: Tensor) -> Tensor:
    return F.cross_entropy(x @ w.T, label, reduction="none")


def loss_case(rows: int, words: int, width: int) -> Case:
    x, w = torch.randn(rows, width) / width**0.5, torch.randn(words, width)
    inputs = x, w, torch.randint(words, (rows,))
    return Case(
        f"{rows} x {words} x {width}",
        partial(with_gradients, on_host(formulas.linear_loss()), *inputs),
        lambda: with_gradients(loss_of_logits, *doubled(*inputs)),
        lambda: {
            "eager": partial(with_gradients, loss_of_logits, *inputs),
            "Inductor": partial(with_gradients, compiled(loss_of_logits), *inputs),
        },
    )


def each(make: Callable[..., Case], *shapes: tuple[int, ...]) -> Callable[[], Iterator[Case]]:
    return lambda: (make(*shape) for shape in shapes)


ROWS: dict[str, Callable[[], Iterator[Case]]] = {
    "paged": each(paged_case, (4, 2048), (16, 512), (1, 16384)),
    "packed": packed_cases,
    "int4": each(int4_case, (1,), (2,), (4,)),
    "experts": each(experts_case, (256, 8, 512), (1024, 8, 1024), (512, 64, 512), (2048, 64, 512)),
    "append": each(append_case, (128,), (8192,)),
    "top": each(top_case, (1,), (16,)),
    "linear-attention": each(linear_case, (8, 64), (4, 128)),
    "linear-loss": each(loss_case, (256, 16000, 512), (2048, 16000, 256)),
}
