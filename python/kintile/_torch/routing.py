"""Decompositions of what a mixture of experts does: sort, count, and multiply group by group."""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import guard_or_false

from kintile import _core as kt
from kintile._recipes import derived_key
from kintile._torch import autograd
from kintile._torch.signature import FLOAT_TYPES
from kintile._torch.windows import key_of

aten = torch.ops.aten

# A kernel sorts with a heap, which loses to PyTorch on longer rows.
LONGEST_SORT = 1 << 16
# Counts are added as floats.
MOST_COUNTED = 1 << 24


@cache
def order_key() -> str:
    row, place = kt.Dim("row"), kt.Dim("place")
    rank = kt.Dim("rank", size=place.size)
    keys, order = kt.Input("keys", row, place, dtype="int32"), kt.Func("order")
    order[row, rank] = kt.argtop(place, rank, keys[row, place])
    return key_of(kt.Algorithm("sort", [keys], [order]))


def sort(x: Tensor, dim: int = -1, descending: bool = False, *, stable: Any = None) -> Any:
    """Of integers. It is stable, so wide ones are sorted by their low half and then by the high."""
    if x.dtype not in (torch.int32, torch.int64) or x.dim() == 0 or not x.is_cpu:
        return NotImplemented
    if guard_or_false(x.shape[dim] > LONGEST_SORT) or guard_or_false(x.numel() == 0):
        return NotImplemented
    moved = x.movedim(dim, -1)
    rows = moved.reshape(-1, moved.shape[-1])

    def order_of(keys: Tensor) -> Tensor:
        order: Tensor = autograd.run(
            order_key(), [(keys if descending else -1 - keys).int()], "", [0.0]
        )[0]
        return order

    if x.dtype == torch.int32:
        order = order_of(rows)
    else:
        by_low = order_of(rows % 2**32 - 2**31)
        order = by_low.gather(1, order_of(rows.gather(1, by_low) // 2**32))
    return tuple(y.view(moved.shape).movedim(-1, dim) for y in (rows.gather(1, order), order))


def histc(x: Tensor, bins: int = 100, min: Any = 0, max: Any = 0) -> Any:
    is_plain = (
        x.dtype == torch.float32
        and x.is_cpu
        and all(isinstance(y, int | float) for y in (bins, min, max))
    )
    if not (is_plain and bins > 0 and -(2**24) < min < max < 2**24):
        return NotImplemented
    if not (float(min).is_integer() and float(max).is_integer()) or guard_or_false(
        x.numel() > MOST_COUNTED
    ):
        return NotImplemented
    values = x.reshape(-1)
    inside = (values >= min) & (values <= max)
    place = torch.where(inside, (values - min) * bins / (max - min), 0).long().clamp(max=bins - 1)
    return x.new_zeros(bins).scatter_add(0, place, inside.float())


@cache
def grouped_key() -> str:
    row, group, inner, column = map(kt.Dim, ["row", "group", "inner", "column"])
    rows, matrices = kt.Input("rows", row, inner), kt.Input("matrices", group, inner, column)
    chosen, result = kt.Input("chosen", row, dtype="int64"), kt.Func("result")
    result[row, column] = kt.sum(inner, rows[row, inner] * matrices[chosen[row], inner, column])
    return key_of(kt.Algorithm("grouped_product", [rows, matrices, chosen], [result]))


def groups_of(count: Any, ends: Tensor) -> tuple[Tensor, Tensor]:
    """Each row's group, and whether it has one."""
    group = (ends <= torch.arange(count, device=ends.device)[:, None]).sum(1)
    return group.clamp(max=len(ends) - 1), (group < len(ends))[:, None]


def rows_by_groups(rows: Tensor, matrices: Tensor, ends: Tensor) -> Tensor:
    group, is_member = groups_of(rows.shape[0], ends)
    (product,) = autograd.run(grouped_key(), [rows, matrices, group], "", [0.0])
    return torch.where(is_member, product, 0)


def sums_by_groups(left: Tensor, right: Tensor, ends: Tensor) -> Tensor:
    """For each group, the sum over its rows of their outer products."""
    group, is_member = groups_of(left.shape[0], ends)
    left, right = (torch.where(is_member, side, 0) for side in (left, right))
    unread = left.new_zeros(()).expand(len(ends), left.shape[1], right.shape[1])
    key = derived_key(grouped_key(), "whole", [1])
    sums: Tensor = autograd.run(key, [left, unread, group, right], "", [0.0])[0]
    return sums


def can_group(a: Tensor, b: Tensor, ends: Tensor | None) -> bool:
    has_groups = ends is not None and ends.dim() == 1 and len(ends) > 0
    return has_groups and a.dim() == 2 and a.dtype == b.dtype and a.dtype in FLOAT_TYPES


def grouped_mm(
    a: Tensor, b: Tensor, offs: Any = None, bias: Any = None, out_dtype: Any = None
) -> Any:
    if not can_group(a, b, offs) or bias is not None or out_dtype not in (None, a.dtype):
        return NotImplemented
    return rows_by_groups(a, b, offs) if b.dim() == 3 else sums_by_groups(a.T, b, offs)


def grouped_mm_backward(rows: Tensor, matrices: Tensor, ends: Tensor, given: Tensor) -> Any:
    if not can_group(rows, matrices, ends):
        return NotImplemented
    for_rows = rows_by_groups(given, matrices.mT, ends)
    if matrices.is_contiguous():
        return for_rows, sums_by_groups(rows, given, ends)
    return for_rows, sums_by_groups(given, rows, ends).mT


DECOMPOSITIONS: dict[Any, Callable[..., Any]] = {
    aten.sort.default: sort,
    aten.sort.stable: sort,
    aten.histc.default: histc,
    aten._grouped_mm.default: grouped_mm,
}

# Transformers has these operators of its own, for the types that `_grouped_mm` does not trace.
STAND_INS: dict[str, Callable[..., Any]] = {
    "grouped_mm_fallback": grouped_mm,
    "grouped_mm_fallback_backward": grouped_mm_backward,
}


def transformers_decompositions() -> dict[Any, Callable[..., Any]]:
    """Its operators exist only once it has been imported."""
    operators = torch.ops.transformers
    return {
        getattr(operators, name).default: decomposition
        for name, decomposition in STAND_INS.items()
        if hasattr(operators, name)
    }
