"""Operations that are rewritten as simpler ones before any rule sees them."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch._decomp import core_aten_decompositions, get_decompositions
from torch._ops import OpOverload
from torch.utils import _pytree as pytree

from kintile._torch import random_numbers, ready, routing, windows
from kintile._torch.rules import overflows
from kintile._torch.signature import DEVICE_TYPES, FLOAT_TYPES, TYPE_NAMES
from kintile._torch.strides import Decomposition, with_eagers_strides

aten = torch.ops.aten

PYTORCHS_OWN = """
    _softmax _log_softmax gelu leaky_relu hardtanh elu native_layer_norm native_group_norm
    native_group_norm_backward native_batch_norm _native_batch_norm_legit native_batch_norm_backward
    _native_batch_norm_legit_functional _native_batch_norm_legit_no_training native_dropout
    _adaptive_avg_pool2d new_empty_strided
"""
# PyTorch's decompositions of these differ from its kernels.
KEPT_WHOLE = [
    # It does not give the statistics that its backward pass reads.
    aten._scaled_dot_product_flash_attention_for_cpu.default,
    # They take negative indices.
    aten.index_add.default,
    aten.index_copy.default,
    # It loses the strides that a write into a view must keep.
    aten.select_scatter.default,
]


# A selection inserts terms one by one, so for more than these a sort is faster.
MOST_SELECTED = 1024


def var_mean(x: Tensor, dim: Any = None, *, correction: Any = None, keepdim: bool = False) -> Any:
    if x.dim() == 0 or not x.is_floating_point():
        return NotImplemented
    dims = dim or list(range(x.dim()))
    wide = x.to(torch.promote_types(x.dtype, torch.float32))
    mean = wide.mean(dims, keepdim=True)
    centred = wide - mean
    count = math.prod(x.shape[axis] for axis in dims) - (1 if correction is None else correction)
    variance: Any = (centred * centred).sum(dims, keepdim=keepdim) / torch.sym_max(count, 0)
    return variance.to(x.dtype), (mean if keepdim else mean.squeeze(dims)).to(x.dtype)


def var(x: Tensor, dim: Any = None, **options: Any) -> Any:
    both = var_mean(x, dim, **options)
    return both if both is NotImplemented else both[0]


def topk(x: Tensor, k: Any, dim: int = -1, largest: bool = True, sorted: bool = True) -> Any:
    has_keys = x.dtype in (*FLOAT_TYPES, torch.int8, torch.uint8, torch.int32)
    if not (has_keys and isinstance(k, int) and 0 < k <= MOST_SELECTED and x.dim() > 0):
        return NotImplemented
    return ready.topk(x, k, dim, largest, None, None, None)


def over_all(position: Callable[..., Tensor]) -> Decomposition:
    def decompose(x: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
        if dim is not None:
            return NotImplemented
        return position(x.reshape(-1), 0).reshape([1] * x.dim() if keepdim else [])

    return decompose


def overwrite(x: Tensor, source: Tensor, size: Any, stride: Any, offset: Any = None) -> Any:
    """An as_strided_scatter that covers all of its tensor."""
    order = sorted(range(len(size)), key=lambda axis: -stride[axis])
    dense = all(
        size[axis] == 1 or stride[axis] == math.prod(size[later] for later in order[at + 1 :])
        for at, axis in enumerate(order)
    )
    is_whole = not offset and not x.storage_offset() and source.numel() == x.numel()
    if not (is_whole and dense and x.is_contiguous()):
        return NotImplemented
    return source.permute(order).clone(memory_format=torch.contiguous_format).view(x.shape)


def index_fill(x: Tensor, dim: int, index: Tensor, value: Any) -> Any:
    if x.dim() == 0:
        return NotImplemented
    fill = value.to(x.dtype) if isinstance(value, Tensor) else x.new_full((), value)
    return aten.index_put.default(x, [*[None] * (dim % x.dim()), index.flatten()], fill)


def with_positions(
    extreme: Callable[..., Tensor], position: Callable[..., Tensor]
) -> Callable[..., Any]:
    return lambda x, dim, keepdim=False: (extreme(x, dim, keepdim), position(x, dim, keepdim))


def unpool(x: Tensor, indices: Tensor, size: list[int], *_: Any) -> Tensor:
    """A scatter refuses a negative index, as eager does."""
    planes = x.shape[: -len(size)]
    empty = x.new_zeros((*planes, math.prod(size)))
    spread = empty.scatter(-1, indices.flatten(len(planes)), x.flatten(len(planes)))
    return spread.reshape(*planes, *size)


def integer_linspace(in_floats: Decomposition) -> Decomposition:
    """Whole steps between integers are exact. Other integer results are left to PyTorch."""

    def decompose(start: Any, end: Any, steps: Any, *, dtype: Any = None, **kwargs: Any) -> Any:
        is_whole = all(
            type(number) is int and abs(number) < 2**53 for number in (start, end, steps)
        )
        if dtype in (torch.int32, torch.int64) and is_whole and steps > 1:
            step, rest = divmod(end - start, steps - 1)
            if rest == 0:
                return (torch.arange(steps, **kwargs) * step + start).to(dtype)
        return in_floats(start, end, steps, dtype=dtype, **kwargs)

    return decompose


def if_floats(decomposition: Decomposition) -> Decomposition:
    """For one that computes in f32, which does not hold every integer."""
    return lambda *args, dtype=None, **kwargs: (
        decomposition(*args, dtype=dtype, **kwargs)
        if dtype is None or dtype.is_floating_point
        else NotImplemented
    )


def if_translatable(op: OpOverload, decomposition: Decomposition) -> Decomposition:
    """What PyTorch will run anyway stays whole: its kernel is faster and surer than the parts."""

    def decompose(*args: Any, **kwargs: Any) -> Any:
        for leaf in pytree.tree_leaves((args, kwargs)):
            if isinstance(leaf, Tensor) and (
                leaf.dtype not in TYPE_NAMES
                or leaf.layout != torch.strided
                or leaf.device.type not in DEVICE_TYPES
            ):
                return NotImplemented
        return NotImplemented if overflows(op, args, kwargs) else decomposition(*args, **kwargs)

    return decompose


def aten_operations() -> list[OpOverload]:
    names = [name.partition("::") for name in torch._C._dispatch_get_all_op_names()]
    parts = [name.partition(".") for space, _, name in names if space == "aten"]
    return [getattr(getattr(aten, packet), overload or "default") for packet, _, overload in parts]


@cache
def decompositions(may_run: bool) -> dict[Any, Decomposition]:
    """With `may_run`, PyTorch's kernels may be run on zeros, to learn their results' strides."""
    table: dict[Any, Decomposition] = {
        **{op: parts for op, parts in core_aten_decompositions().items() if op not in KEPT_WHOLE},
        **get_decompositions([getattr(aten, name) for name in PYTORCHS_OWN.split()]),
        aten.var_mean.correction: var_mean,
        aten.var.correction: var,
        aten.max.dim: with_positions(torch.amax, torch.argmax),
        aten.min.dim: with_positions(torch.amin, torch.argmin),
        aten.index_fill.int_Scalar: index_fill,
        aten.index_fill.int_Tensor: index_fill,
        aten.argmax.default: over_all(torch.argmax),
        aten.argmin.default: over_all(torch.argmin),
        aten.topk.default: topk,
        aten.as_strided_scatter.default: overwrite,
        aten.max_unpool2d.default: unpool,
        aten.max_unpool3d.default: unpool,
        **random_numbers.DECOMPOSITIONS,
        **routing.DECOMPOSITIONS,
        **windows.DECOMPOSITIONS,
    }
    for op in table:
        if op.overloadpacket in (aten.linspace, aten.logspace):
            table[op] = if_floats(table[op])
    table[aten.linspace.default] = integer_linspace(table[aten.linspace.default])
    table = {op: if_translatable(op, parts) for op, parts in table.items()}
    return table | {op: with_eagers_strides(op, table.get(op), may_run) for op in aten_operations()}
