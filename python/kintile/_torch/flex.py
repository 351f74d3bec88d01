"""`flex_attention` as one kernel, whose formula has the call's `score_mod` and `mask_mod` in it."""

import logging
import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule, Node
from torch.nn.attention.flex_attention import _LARGE_SPARSE_BLOCK_SIZE

from kintile import _core as kt
from kintile._kernel import Kernel
from kintile._recipes import recipe_of
from kintile._torch.calls import call, narrowed
from kintile._torch.element_functions import UntranslatableError, formula_of, input_for
from kintile._torch.signature import FLOAT_TYPES

log = logging.getLogger("kintile")


def example_of(value: Any) -> Any:
    return value.meta["example_value"] if isinstance(value, Node) else value


def algorithm_of(
    mods: Sequence[GraphModule],
    captures: Sequence[Sequence[Any]],
    block: Sequence[int] | None,
    is_grouped: bool,
    has_statistics: bool,
    device: torch.device,
) -> kt.Algorithm:
    b, h, i, j, d, e = map(kt.Dim, "bhijde")
    g = kt.Dim("g") if is_grouped else h
    q, k, v = kt.Input("q", b, h, i, d), kt.Input("k", b, g, j, d), kt.Input("v", b, g, j, e)
    for_score, for_mask = (
        [input_for(f"{name}{at}", example) for at, example in enumerate(examples)]
        for name, examples in zip(("score", "mask"), captures, strict=True)
    )
    inputs = [q, k, v, *for_score, *for_mask]
    s, m, p, total, o, lse, most = map(kt.Func, ("s", "m", "p", "l", "o", "lse", "most"))
    key_head = h // (h.size // g.size) if is_grouped else h
    score = kt.sum(d, q[b, h, i, d] * k[b, key_head, j, d]) * kt.Param("scale")
    score = formula_of(mods[0], [score, b, h, i, j, *for_score], device)
    visible = kt.cast(formula_of(mods[1], [b, h, i, j, *for_mask], device), "bool")
    if block:
        inputs.append(kt.Input("listed", b, h, kt.Dim("rows"), kt.Dim("cols"), dtype="bool"))
        visible = visible & inputs[-1][b, h, i // block[0], j // block[1]]
    s[b, h, i, j] = kt.select(visible, score, -math.inf)
    m[b, h, i] = kt.max(j, s[b, h, i, j])
    sees_nothing = m[b, h, i] == -math.inf
    p[b, h, i, j] = kt.exp(s[b, h, i, j] - kt.select(sees_nothing, 0, m[b, h, i]))
    total[b, h, i] = kt.sum(j, p[b, h, i, j])
    divisor = kt.select(sees_nothing, 1, total[b, h, i])
    o[b, h, i, e] = kt.sum(j, p[b, h, i, j] / divisor * v[b, key_head, j, e])
    lse[b, h, i] = kt.cast(m[b, h, i] + kt.log(divisor), "f32")
    most[b, h, i] = kt.cast(m[b, h, i], "f32")
    return kt.Algorithm("flex_attention", inputs, [o, lse, most] if has_statistics else [o])


def listed_blocks(lists: Sequence[Tensor | None], columns: Any) -> Tensor:
    """From a BlockMask's counts and indices. It may hide more than its `mask_mod` does."""
    found: Any = 0
    for counts, indices in zip(lists[::2], lists[1::2], strict=True):
        if counts is not None and indices is not None:
            places = torch.arange(indices.shape[-1], device=indices.device)
            counted = (places < counts[..., None]) & (indices < columns)
            none = indices.new_zeros((*counts.shape, columns), dtype=torch.float32)
            found = found + none.scatter_add(-1, (indices * counted).long(), counted.float())
    listed: Tensor = found > 0
    return listed


def attend(
    kernel: Kernel,
    block: Sequence[int] | None,
    unit: float,
    tensors: Sequence[Tensor],
    captures: Sequence[Any],
    lists: Sequence[Tensor | None],
    scale: float,
) -> tuple[Any, ...]:
    q, k, v = map(narrowed, tensors)
    inputs = [q, *(x.expand(q.shape[0], -1, -1, -1) for x in (k, v))]
    for x in captures:
        inputs.append(x.to(q.device) if torch.is_tensor(x) else torch.full((), x, device=q.device))
    if block:
        listed = listed_blocks(lists, (k.shape[2] + block[1] - 1) // block[1])
        inputs.append(listed.expand(*q.shape[:2], -1, -1))
    results = call(kernel._key, inputs, {"scale": scale})
    if torch.is_tensor(results):
        return results, None, None
    return results[0], results[1] * unit, results[2].detach() * unit


def stand_in(node: Node) -> None:
    """Leaves the node to PyTorch if a function does more than compute and index."""
    arguments: Any = node.args
    *tensors, score_mod, mask, scale, options, for_score, for_mask = arguments
    query, key, _ = map(example_of, tensors)
    *sizes, mask_mod = mask[-3:]
    if query.dtype not in FLOAT_TYPES:
        return
    # They are part of the kernel, so they may not stay symbols.
    sizes = [int(example_of(size)) for size in sizes]
    block = None if sizes[0] == _LARGE_SPARSE_BLOCK_SIZE else sizes
    try:
        algorithm = algorithm_of(
            [getattr(node.graph.owning_module, mod.target) for mod in (score_mod, mask_mod)],
            [list(map(example_of, captures)) for captures in (for_score, for_mask)],
            block,
            bool(query.shape[1] != key.shape[1]),
            any(user.users and user.args[1:] != (0,) for user in node.users),
            query.device,
        )
    except UntranslatableError as error:
        log.warning("kintile cannot make flex_attention one kernel: %s", error)
        return
    kernel = Kernel(algorithm, None, None)
    recipe_of(kernel._key)
    # The caller takes the statistics to be in powers of two.
    unit = 1 if options.get("BACKEND") == "FLASH" else math.log2(math.e)
    own = partial(attend, kernel, block, unit)
    node.target = lambda *values: own(*values)
    node.args = tensors, [*for_score, *for_mask], mask[2:6], scale
