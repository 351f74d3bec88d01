"""Rules for operations whose elements come from other places than their own."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from torch.fx import Node
from torch.utils._sympy.functions import Max, Min

from kintile import _core as kt
from kintile._torch.builder import Value
from kintile._torch.pointwise_rules import times
from kintile._torch.rules import Site, dtype_of, rule
from kintile._torch.signature import TYPE_NAMES
from kintile._torch.sizes import Form, Size, at_least, plain, vars_of


def replaced(index: Sequence[Any], axis: int, value: Any) -> list[Any]:
    return [value if at == axis % len(index) else own for at, own in enumerate(index)]


def spread(at: Site, x: Node, dims: Any, keepdim: bool) -> tuple[list[Form], list[Form], Size]:
    """The index of a term of a reduction, the part of it that runs, and the number of terms."""
    shape = at.builder.shape(x)
    listed = [dims] if isinstance(dims, int) else dims or range(len(shape))
    axes = sorted({dim % len(shape) for dim in listed}) if shape else []
    over = at.builder.new_index([shape[axis] for axis in axes], avoiding=at.index)
    running = dict(zip(axes, over, strict=True))
    kept = iter(form for axis, form in enumerate(at.index) if not keepdim or axis not in axes)
    index = [running[axis] if axis in axes else next(kept) for axis in range(len(shape))]
    return index, over, math.prod(shape[axis] for axis in axes)


def reducing(reduction: Callable[..., kt.Expr], is_mean: bool = False) -> Callable[..., Value]:
    def formula(
        at: Site, x: Node, dim: Any = None, keepdim: bool = False, dtype: Any = None
    ) -> Value:
        index, over, count = spread(at, x, dim, keepdim)
        term = at.builder.read(x, index)
        # A mean alone does not first round its terms to the type of its result.
        if dtype_of(x) != at.dtype and not is_mean:
            term = kt.cast(term, TYPE_NAMES[at.dtype])
        total = at.builder.reduce(reduction, over, kt.cast(term, "f32") if is_mean else term)
        return total / at.builder.number(count) if is_mean else total

    return formula


rule("reduction", "sum")(reducing(kt.sum))
rule("reduction", "mean")(reducing(kt.sum, is_mean=True))
rule("reduction", "amax max.default")(reducing(kt.max))
rule("reduction", "amin min.default")(reducing(kt.min))


@rule("reduction", "any")
def any_true(at: Site, x: Node, dim: Any = None, keepdim: bool = False) -> Value:
    # For the other reductions, an empty list of dims means all of them.
    index, over, _ = (at.index, [], 1) if dim == [] else spread(at, x, dim, keepdim)
    return at.builder.reduce(kt.max, over, kt.cast(at.builder.read(x, index), "bool"))


def along(at: Site, sweep: Callable[..., kt.Expr], over: list[Form], term: Value) -> Value:
    """For a selection or a scan, which takes one dim."""
    return at.builder.reduce(lambda dims, own: sweep(dims[0], own), over, term)


def position_of(selection: Callable[..., kt.Expr]) -> Callable[..., Value]:
    def formula(at: Site, x: Node, dim: int, keepdim: bool = False) -> Value:
        index, over, _ = spread(at, x, dim, keepdim)
        return along(at, selection, over, at.builder.read(x, index)) if vars_of(over) else 0

    return formula


rule("reduction", "argmax")(position_of(kt.argmax))
rule("reduction", "argmin")(position_of(kt.argmin))


@rule("scan", "cumsum.default")
def running_sum(at: Site, x: Node, dim: int, dtype: Any = None) -> Value:
    return along(at, kt.cumsum, [at.index[dim]] if at.index else [], at.as_type(x))


@rule("product", "mm.default bmm.default")
def product(at: Site, a: Node, b: Node) -> Value:
    *batch, row, col = at.index
    (inner,) = at.builder.new_index(at.builder.shape(a)[-1:], avoiding=at.index)
    term = at.builder.read(a, [*batch, row, inner]) * at.builder.read(b, [*batch, inner, col])
    return at.builder.reduce(kt.sum, [inner], term)


@rule("product", "addmm.default")
def biased_product(at: Site, bias: Node, a: Node, b: Node, beta: Any = 1, alpha: Any = 1) -> Value:
    """Not two operations, as a narrow type would round between them."""
    total = times(at, product(at, a, b), alpha)
    is_ignored = isinstance(beta, int | float) and beta == 0
    return total if is_ignored else total + times(at, at(bias), beta)


def unless_plain_convolution(x: Node, *arguments: Any) -> str | None:
    if arguments[5]:
        return "it is transposed"
    return None if x.meta["val"].is_floating_point() else "it is on integers"


@rule("product", "convolution.default", unless_plain_convolution)
def convolution(at: Site, x: Node, weight: Node, bias: Node | None, *options: Any) -> Value:
    builder = at.builder
    image, out, *places = at.index
    count, *reach = builder.shape(weight)
    channel, *taps = over = builder.new_index(reach, avoiding=at.index)
    stride, padding, dilation = (
        [plain(step) for step in steps] * (len(taps) // len(steps)) for steps in options[:3]
    )
    index: list[Any] = [image, channel]
    inside: Value = True
    for axis, side in enumerate(builder.shape(x)[2:]):
        index.append(places[axis] * stride[axis] + taps[axis] * dilation[axis] + -padding[axis])
        if padding[axis] != 0:
            place = builder.value_of(index[-1])
            inside = inside & (place >= 0) & (place < builder.number(side))
    if (groups := plain(options[-1])) != 1:
        group = builder.value_of(out) // builder.number(count // groups)
        index[1] = group * builder.number(reach[0]) + builder.value_of(channel)
    # A strided view of overlapping windows would hide their halo from the compiler.
    is_view = groups == 1 and inside is True and not vars_of(taps)
    pixel = builder.read(x, index) if is_view else builder.gather(x, index)
    term = (pixel if inside is True else kt.select(inside, pixel, 0)) * builder.read(
        weight, [out, *over]
    )
    total = builder.reduce(kt.sum, over, term)
    return total if bias is None else total + builder.read(bias, [out])


@rule("product", "cat")
def concatenate(at: Site, parts: list[Node], dim: int = 0) -> Value:
    builder = at.builder
    parts = [part for part in parts if 0 not in builder.shape(part)]
    place = at.index[dim]
    end = builder.shape(at.node)[dim]
    value = None
    for part in reversed(parts):
        start = end - builder.shape(part)[dim]
        own = builder.gather(part, replaced(at.index, dim, place + -start))
        own = own if dtype_of(part) == at.dtype else kt.cast(own, TYPE_NAMES[at.dtype])
        value = (
            own
            if value is None
            else kt.select(builder.value_of(place) < builder.number(end), own, value)
        )
        end = start
    return value


def window(
    at: Site, source: Node, starts: Sequence[Size], otherwise: Value, step: Size = 1
) -> Value:
    """`source`, moved to `starts`. A step applies to axes that are shorter than the result's."""
    builder = at.builder
    inside: Value = True
    index: list[Any] = []
    for form, start, size, whole in zip(
        at.index, starts, builder.shape(source), builder.shape(at.node), strict=True
    ):
        if start == 0 and at_least(size, whole):
            index.append(form)
            continue
        if step == 1:
            place = builder.value_of(form + -start)
        else:
            # The compiler factors a dim that is divided, but not one that is shifted first.
            own, first, gap = builder.value_of(form), builder.number(start), builder.number(step)
            place = own // gap - first // gap
            inside = inside & (own % gap == first % gap)
        inside = inside & (place >= 0) & (place < builder.number(size))
        index.append(place)
    return kt.select(inside, builder.gather(source, index), otherwise)


@rule("access", "constant_pad_nd")
def pad(at: Site, x: Node, amounts: list[Any], value: Any = 0) -> Value:
    starts = [plain(amount) for amount in amounts[-2::-2]]
    return window(at, x, [0] * (len(at.index) - len(starts)) + starts, at.as_type(value))


def from_start(position: Any, size: Size) -> Size:
    """Where a position that may count from the end lies, at every value of its symbols."""
    position = plain(position or 0)
    if at_least(position, 0):
        return position
    is_negative = Min(Max(-position, 0), 1)
    return plain(Max(position + size * (1 if at_least(-1, position) else is_negative), 0))


@rule("pointwise", "slice_scatter")
def put_slice(
    at: Site, x: Node, source: Node, dim: int = 0, start: Any = None, end: Any = None, step: Any = 1
) -> Value:
    starts = replaced([0] * len(at.index), dim, from_start(start, at.builder.shape(x)[dim]))
    return window(at, source, starts, at(x), plain(step))


@rule("pointwise", "select_scatter")
def put_plane(at: Site, x: Node, source: Node, dim: int, index: Any) -> Value:
    builder = at.builder
    is_here = builder.value_of(at.index[dim]) == builder.number(
        from_start(index, builder.shape(x)[dim])
    )
    rest = [form for axis, form in enumerate(at.index) if axis != dim % len(at.index)]
    return kt.select(is_here, builder.read(source, rest), at(x))


@rule("access", "flip")
def flip(at: Site, x: Node, dims: list[int]) -> Value:
    index = list(at.index)
    for dim in dims if index else []:
        index[dim] = index[dim] * -1 + (at.builder.shape(x)[dim] - 1)
    return at.builder.gather(x, index)


@rule("access", "repeat")
def repeat(at: Site, x: Node, counts: list[Any]) -> Value:
    builder = at.builder
    axes = zip(at.index[::-1], counts[::-1], builder.shape(x)[::-1], strict=False)
    index = [
        form if plain(count) == 1 else builder.value_of(form) % builder.number(size)
        for form, count, size in axes
    ]
    return builder.gather(x, index[::-1])
