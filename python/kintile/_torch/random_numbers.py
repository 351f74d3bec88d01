"""Uniform random numbers, as a function of a seed that PyTorch draws.

A checkpoint then saves the seed alone, and its backward pass makes the same numbers again.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node

from kintile import _core as kt
from kintile._torch.builder import Value
from kintile._torch.rules import RULES, Rule, Site
from kintile._torch.signature import DEVICE_TYPES, FLOAT_TYPES
from kintile._torch.sizes import linear

aten = torch.ops.aten
SEEDS = 2**62


@torch.library.custom_op("kintile::uniform", mutates_args=())
def uniform(seed: Tensor, size: Sequence[int], dtype: torch.dtype) -> Tensor:
    generator = torch.Generator(seed.device).manual_seed(int(seed))
    return torch.rand(size, generator=generator, dtype=dtype, device=seed.device)


@uniform.register_fake
def _(seed: Tensor, size: Sequence[int], dtype: torch.dtype) -> Tensor:
    return seed.new_empty(size, dtype=dtype)


def formula(at: Site, seed: Node, size: Any, dtype: torch.dtype) -> Value:
    builder = at.builder
    place = linear(zip(at.index, builder.fusion.layout(at.node).strides, strict=True))
    value = kt.random(builder.read(seed, []), builder.value_of(place))
    # A narrow type must not round it up to one.
    steps = 2 / torch.finfo(dtype).eps
    return value if dtype == torch.float32 else kt.floor(value * steps) / steps


RULES[torch.ops.kintile.uniform.default] = Rule("random", formula)


def is_seed(node: Node) -> bool:
    return node.target is aten.randint.default and node.args == (SEEDS, [])


def rand(size: Any, dtype: Any = None, device: Any = None, **_: Any) -> Any:
    dtype = dtype or torch.get_default_dtype()
    is_ours = torch.device(device or "cpu").type in DEVICE_TYPES
    if not is_ours or dtype not in FLOAT_TYPES:
        return NotImplemented
    return uniform(aten.randint.default(SEEDS, [], device=device), size, dtype)


def rand_like(x: Tensor, dtype: Any = None, device: Any = None, **options: Any) -> Any:
    if options.get("memory_format") not in (None, torch.preserve_format, torch.contiguous_format):
        return NotImplemented
    return rand(x.shape, dtype or x.dtype, device or x.device)


def bernoulli(x: Tensor, p: float = 0.5, generator: Any = None) -> Any:
    if generator or not 0 <= p <= 1:
        return NotImplemented
    return (torch.rand(x.shape, dtype=torch.float32, device=x.device) < p).to(x.dtype)


DECOMPOSITIONS: dict[Any, Callable[..., Any]] = {
    aten.rand.default: rand,
    aten.rand_like.default: rand_like,
    aten.bernoulli.p: bernoulli,
}
