"""Rules for operations that read or write at indices which are data."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import guard_or_false

from kintile import _core as kt
from kintile._torch.builder import Index, Value
from kintile._torch.pointwise_rules import times
from kintile._torch.rules import Site, TooSlow, dtype_of, rule
from kintile._torch.sizes import Form, Size, at_least, extent
from kintile._torch.tensor_rules import replaced

# Except where floats are added, a write compares each of its indices with each place.
MOST_COMPARISONS = 2**26


@rule("access", "embedding")
def embedding(at: Site, table: Node, rows: Node, *_: Any, **__: Any) -> Value:
    return at.builder.gather(table, [at.builder.read(rows, at.index[:-1]), at.index[-1]])


def unless_it_has_axes(x: Node, dim: int, index: Node, *_: Any, **__: Any) -> str | None:
    return None if x.meta["val"].dim() and index.meta["val"].dim() else "it is on a scalar"


@rule("access", "index_select", unless_it_has_axes)
def index_select(at: Site, x: Node, dim: int, index: Node) -> Value:
    return at.builder.gather(x, replaced(at.index, dim, at.builder.read(index, [at.index[dim]])))


@rule("access", "gather", unless_it_has_axes)
def gather(at: Site, x: Node, dim: int, index: Node, sparse_grad: bool = False) -> Value:
    return at.builder.gather(x, replaced(at.index, dim, at.builder.read(index, at.index)))


def unless_positions(x: Node, indices: list[Node | None], *_: Any, **__: Any) -> str | None:
    has_mask = any(dtype_of(index) in (torch.bool, torch.uint8, torch.int8) for index in indices)
    return "the size that a bool index selects depends on data" if has_mask else None


def indexed(at: Site, x: Node, indices: list[Node | None], own: Index) -> list[Any]:
    """The index into `x` of element `own` of `x[indices]`, by NumPy's rules."""
    builder = at.builder
    shape = builder.shape(x)
    axes = [axis for axis, index in enumerate(indices) if index is not None]
    first = axes[0] if axes[-1] - axes[0] < len(axes) else 0
    rank = len(own) - len(shape) + len(axes)
    others = iter([*own[:first], *own[first + rank :]])
    result: list[Any] = []
    for axis, size in enumerate(shape):
        if axis not in axes:
            result.append(next(others))
            continue
        position = builder.broadcast(indices[axis], own[first : first + rank])
        result.append(kt.select(position < 0, position + builder.number(size), position))
    return result


@rule("access", "index.Tensor _unsafe_index.Tensor", unless_positions)
def index(at: Site, x: Node, indices: list[Node | None]) -> Value:
    return at.builder.gather(x, indexed(at, x, indices, at.index))


def put(
    at: Site,
    x: Node,
    over: Index,
    extents: Sequence[Size],
    hits: Sequence[Value],
    term: Any,
    adds: bool,
) -> Value:
    """Adds the terms that hit this element, or takes the last. `term` reads one of `over`."""
    builder = at.builder
    if adds:
        value = term(over)
        for hit in reversed(hits):
            value = kt.select(hit, value, 0)
        return at(x) + builder.reduce(kt.sum, over, value)
    order = Form()
    for form, size in zip(over, extents, strict=True):
        order = order * size + form
    position = builder.value_of(order)
    for hit in hits:
        position = kt.select(hit, position, -1)
    last = builder.once(builder.reduce(kt.max, over, position), at.index)
    digits = [
        last // builder.number(math.prod(extents[axis + 1 :])) % builder.number(size)
        if size != 1
        else Form()
        for axis, size in enumerate(extents)
    ]
    return kt.select(last >= 0, term(digits), at(x))


def element(at: Site, source: Any, index: Sequence[Any]) -> Value:
    """Of a scalar, or of a tensor that broadcasts; some of the index may be data."""
    if dtype_of(source) is None or all(isinstance(part, Form) for part in index):
        return at.builder.broadcast(source, index)
    shape = at.builder.shape(source)
    own = zip(index[len(index) - len(shape) :], shape, strict=True)
    return at.builder.gather(source, [Form() if size == 1 else part for part, size in own])


def unless_few(places: Any, count: Any) -> str | None:
    are_many = guard_or_false(places * count > MOST_COMPARISONS)
    return TooSlow("it has too many indices to compare with every place") if are_many else None


def unless_few_positions(
    x: Node, indices: list[Node | None], values: Node, accumulate: bool = False
) -> str | None:
    if objection := unless_positions(x, indices):
        return objection
    tensor = x.meta["val"]
    given = [
        (tensor.shape[at], index.meta["val"].shape) for at, index in enumerate(indices) if index
    ]
    sizes, shapes = zip(*given, strict=True)
    is_scattered = accumulate and tensor.is_floating_point()
    return unless_few(math.prod(sizes[is_scattered:]), math.prod(torch.broadcast_shapes(*shapes)))


@rule("reduction", "index_put _unsafe_index_put", unless_few_positions)
def index_put(
    at: Site, x: Node, indices: list[Node | None], values: Node, accumulate: bool = False
) -> Value:
    builder = at.builder
    axes = [axis for axis, index in enumerate(indices) if index is not None]
    shapes = [index.meta["val"].shape for index in indices if index is not None]
    extents = [extent(size) for size in torch.broadcast_shapes(*shapes)]
    over = builder.new_index(extents, avoiding=at.index)
    first = axes[0] if axes[-1] - axes[0] < len(axes) else 0
    others = [form for axis, form in enumerate(at.index) if axis not in axes]
    places = indexed(at, x, indices, [*others[:first], *over, *others[first:]])
    hits = [
        builder.in_range(places[axis], builder.shape(x)[axis]) == builder.value_of(at.index[axis])
        for axis in axes
    ]
    return put(
        at,
        x,
        over,
        extents,
        hits,
        lambda own: element(at, values, [*others[:first], *own, *others[first:]]),
        accumulate,
    )


def scattering(adds: bool) -> Callable[..., Value]:
    def formula(at: Site, x: Node, dim: int, index: Node, source: Any) -> Value:
        builder = at.builder
        extents = [builder.shape(index)[dim]]
        over = builder.new_index(extents, avoiding=at.index)
        # The index may be smaller than the tensor, which is then left alone beyond it.
        own: list[Any] = replaced(at.index, dim, over[0])
        covered: list[Value] = []
        for axis, (size, whole) in enumerate(
            zip(builder.shape(index), builder.shape(x), strict=True)
        ):
            if axis != dim % len(own) and not at_least(size, whole):
                covered.append(builder.value_of(own[axis]) < builder.number(size))
                own[axis] = kt.minimum(builder.value_of(own[axis]), builder.number(size) - 1)
        place = builder.in_range(element(at, index, own), builder.shape(x)[dim])
        hits = [place == builder.value_of(at.index[dim]), *covered]

        def term(running: Sequence[Any]) -> Value:
            return element(at, source, replaced(own, dim, running[0]))

        return put(at, x, over, extents, hits, term, adds)

    return formula


def unless_few_along(adds: bool) -> Callable[..., str | None]:
    def objection(x: Node, dim: int, index: Node, source: Any, **_: Any) -> str | None:
        tensor, places = x.meta["val"], index.meta["val"]
        if (why := unless_it_has_axes(x, dim, index)) or (adds and tensor.is_floating_point()):
            return why
        return unless_few(tensor.shape[dim], places.shape[dim if places.dim() > 1 else 0])

    return objection


rule("reduction", "scatter.src scatter.value", unless_few_along(False))(scattering(adds=False))
rule("reduction", "scatter_add", unless_few_along(True))(scattering(adds=True))


def putting_planes(adds: bool) -> Callable[..., Value]:
    """Unlike `index_put`, these take no negative index."""

    def formula(at: Site, x: Node, dim: int, index: Node, source: Node, alpha: Any = 1) -> Value:
        builder = at.builder
        extents = builder.shape(index)
        over = builder.new_index(extents, avoiding=at.index)
        place = builder.in_range(builder.read(index, over), builder.shape(x)[dim])

        def term(running: Sequence[Any]) -> Value:
            own = replaced(at.index, dim, running[0]) if running else at.index
            return times(at, element(at, source, own), alpha)

        return put(at, x, over, extents, [place == builder.value_of(at.index[dim])], term, adds)

    return formula


def unless_few_planes(adds: bool) -> Callable[..., str | None]:
    def objection(x: Node, dim: int, index: Node, source: Node, **_: Any) -> str | None:
        if not x.meta["val"].dim() or x.meta["val"].dim() != source.meta["val"].dim():
            return "it is on a scalar"
        return unless_few_along(adds)(x, dim, index, source) if index.meta["val"].dim() else None

    return objection


rule("reduction", "index_copy", unless_few_planes(False))(putting_planes(adds=False))
rule("reduction", "index_add", unless_few_planes(True))(putting_planes(adds=True))
