"""Gives each traced operation's results the strides that eager PyTorch gives them.

Programs depend on strides, through `view` and `as_strided`. A decomposition has its own, and
PyTorch's fake tensors often differ from its kernels too, so the kernel itself is asked.
"""

import warnings
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from functools import lru_cache
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._dispatch.python import no_python_dispatcher
from torch._ops import OpOverload
from torch._prims_common import make_contiguous_strides_for
from torch.fx.experimental.proxy_tensor import disable_proxy_modes_tracing
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import _disable_current_modes

from kintile._torch.sizes import storage_length

aten = torch.ops.aten
ALWAYS_ROW_MAJOR = aten.mm.default, aten.bmm.default, aten.addmm.default

# The operation that the program called, while its parts are traced.
OUTERMOST: ContextVar[OpOverload | None] = ContextVar("outermost", default=None)

Decomposition = Callable[..., Any]


def hint(value: Any) -> Any:
    """A symbol's value in the call that is being traced; None, if that depends on data."""
    is_symbol = isinstance(value, torch.SymInt | torch.SymFloat | torch.SymBool)
    return value.node.hint if is_symbol else value


class Example(NamedTuple):
    """A strided tensor of the call that is being traced, without its values."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype

    @staticmethod
    def of(value: Any) -> "Example | None":
        if not isinstance(value, Tensor) or value.layout != torch.strided:
            return None
        shape, strides = tuple(map(hint, value.shape)), tuple(map(hint, value.stride()))
        return None if None in (*shape, *strides) else Example(shape, strides, value.dtype)

    def zeros(self) -> Tensor:
        length = storage_length(self.shape, self.strides)
        storage = torch.zeros(length, dtype=self.dtype, device="cpu")
        return storage.as_strided(self.shape, self.strides)

    def order(self) -> list[int]:
        """The axes, outermost first."""
        axes = range(len(self.shape))
        return sorted(axes, key=lambda axis: (-self.strides[axis], self.shape[axis] == 1))

    def lies_in(self, order: Sequence[int]) -> bool:
        """True if it is dense, with its axes in this order."""
        dense = make_contiguous_strides_for([self.shape[axis] for axis in order])
        return all(
            self.shape[axis] == 1 or self.strides[axis] == stride
            for axis, stride in zip(order, dense, strict=True)
        )


def is_row_major(value: Any) -> bool:
    """Axes of size 1 count, as a convolution chooses its memory format by them."""
    own = Example.of(value)
    return own is None or own.strides == tuple(make_contiguous_strides_for(own.shape))


def laid_out_as(tensor: Any, wanted: Example | None) -> Any:
    own = Example.of(tensor)
    if not own or not wanted or own.shape != wanted.shape or own.strides == wanted.strides:
        return tensor
    order = wanted.order()
    if 0 in own.shape or not wanted.lies_in(order):
        return tensor
    moved = tensor.permute(order)
    if own.lies_in(order):
        moved = moved.view(-1).view(moved.shape)
    else:
        moved = moved.clone(memory_format=torch.contiguous_format)
    return moved.permute([order.index(axis) for axis in range(len(order))])


@lru_cache(maxsize=4096)
def results_on_zeros(
    op: OpOverload, tree: Any, leaves: tuple[Any, ...], _types: Any
) -> list[Example | None] | None:
    """None if the kernel refuses zeros. `_types` keeps 1, 1.0 and True apart in the cache."""
    with _disable_current_modes(), no_python_dispatcher(), warnings.catch_warnings(action="ignore"):
        real = [leaf.zeros() if isinstance(leaf, Example) else leaf for leaf in leaves]
        args, kwargs = pytree.tree_unflatten(real, tree)
        try:
            return [Example.of(result) for result in pytree.tree_leaves(op(*args, **kwargs))]
        except (RuntimeError, IndexError, ValueError):
            return None


def eagers_results(op: OpOverload, args: Any, kwargs: Any, may_run: bool) -> list[Example | None]:
    leaves, tree = pytree.tree_flatten((args, kwargs))
    known = tuple(Example.of(leaf) if isinstance(leaf, Tensor) else hint(leaf) for leaf in leaves)
    if (
        may_run
        and torch.Tag.nondeterministic_seeded not in op.tags
        # LAPACK trusts its pivots, which count from 1.
        and not any("pivots" in argument.name for argument in op._schema.arguments)
        and all(leaf.device.type == "cpu" for leaf in leaves if isinstance(leaf, Tensor))
        and all(new is not None or old is None for old, new in zip(leaves, known, strict=True))
        and (found := results_on_zeros(op, tree, known, tuple(map(type, known))))
    ):
        return found
    with disable_proxy_modes_tracing():
        return [Example.of(result) for result in pytree.tree_leaves(op(*args, **kwargs))]


def makes_tensors(op: OpOverload) -> bool:
    """True if it returns new tensors, whose shapes do not depend on data."""
    returns = op._schema.returns
    return (
        not op._schema.is_mutable
        and op is not aten._unsafe_view.default
        and torch.Tag.dynamic_output_shape not in op.tags
        and any("Tensor" in str(result.type) for result in returns)
        and not any(result.alias_info for result in returns)
    ) or op is aten.index.Tensor


def with_eagers_strides(
    op: OpOverload, decomposition: Decomposition | None, may_run: bool
) -> Decomposition:
    """A decomposition for any operation. With `may_run`, its kernel may be run on zeros."""

    def traced(*args: Any, **kwargs: Any) -> Any:
        if OUTERMOST.get() or op in ALWAYS_ROW_MAJOR or not makes_tensors(op):
            return decomposition(*args, **kwargs) if decomposition else NotImplemented
        token = OUTERMOST.set(op)
        try:
            # This comes back here, to be decomposed or traced as it is.
            result = op(*args, **kwargs)
            parts, tree = pytree.tree_flatten(result)
            if all(map(is_row_major, pytree.tree_leaves((args, kwargs, parts)))):
                return result
            wanted = eagers_results(op, args, kwargs, may_run)
            return pytree.tree_unflatten(list(map(laid_out_as, parts, wanted)), tree)
        finally:
            OUTERMOST.reset(token)

    return traced
