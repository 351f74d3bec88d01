"""Rules for reductions, windows and sorting."""

import itertools
import math
import operator
from collections.abc import Sequence
from typing import Any

from jaxlib.mlir.dialects import stablehlo

from kintile import _core as kt
from kintile._stablehlo.bits import ordered_keys
from kintile._stablehlo.elementwise import TYPED
from kintile._stablehlo.rules import Site, rule
from kintile._stablehlo.shapes import padded
from kintile._stablehlo.values import Formula, Steps, Value, is_float, limits_of

# A sort compares every pair of elements.
MOST_COMPARISONS = 2**28

REDUCTIONS: dict[str, Any] = {"add": kt.sum, "maximum": kt.max, "minimum": kt.min}
SCANS: dict[str, Any] = {"add": kt.cumsum, "maximum": kt.cummax, "minimum": kt.cummin}
ON_BOOLS = {"add": "maximum", "or": "maximum", "multiply": "minimum", "and": "minimum"}


def native_name(site: Site, region: int = 0) -> str | None:
    """That of the region's operation, if the language has it as a reduction."""
    op = site.combiner(region)
    name = op.name.partition(".")[2] if op else ""
    name = ON_BOOLS.get(name, name) if site.kind == "i1" else name
    return name if name in REDUCTIONS else None


def identity_of(name: str, kind: str) -> Any:
    if name == "add":
        return 0.0 if is_float(kind) else 0
    return limits_of(kind)[name == "minimum"]


def by_pairs(site: Site, values: list[Value], initials: list[Value]) -> list[Value]:
    """Any region, along the last axis. The terms keep their order, as argmax needs for NaNs."""
    region, shape = site.op.regions[0], values[0].shape[:-1]
    axis, leftovers = len(shape), []
    while (size := values[0].shape[axis]) > 0:
        if size % 2:
            leftovers.append([value.at(axis, size - 1) for value in values])
        if size == 1:
            break
        half, steps = (*shape, size // 2), [*[1] * axis, 2]
        sides = [value.part([*[0] * axis, at], half, steps) for at in (0, 1) for value in values]
        values = [value.broadcast(half) for value in site.run_region(region, sides)]
    totals = initials
    for terms in leftovers[::-1]:
        totals = site.run_region(region, [*totals, *terms])
    return [total.broadcast(shape) for total in totals]


def reduced(site: Site, values: list[Value], initials: list[Value], count: int) -> list[Value]:
    """Over the last `count` axes."""
    kept = len(values[0].shape) - count
    shape, inner = values[0].shape[:kept], values[0].shape[kept:]
    name = native_name(site)
    if name is None or count == 0 or 0 in inner:
        flat = [site.steps.reshape(value, (*shape, math.prod(inner))) for value in values]
        return by_pairs(site, flat, initials)
    formula = site.formula()
    dims = formula.dims(values[0].shape)
    total = REDUCTIONS[name](dims[kept:], formula.read(values[0], dims))
    if initials[0].number != identity_of(name, site.kind):
        initial = formula.read(initials[0].broadcast(shape), dims[:kept])
        total = TYPED[name](site.kind, total, initial)
    return [formula.result(dims[:kept], total, site.kind, shape)]


def halves_of(site: Site) -> tuple[list[Value], list[Value]]:
    count = len(site.operands) // 2
    return site.operands[:count], site.operands[count:]


@rule("reduce")
def reduce(site: Site) -> list[Value]:
    values, initials = halves_of(site)
    axes = sorted(site.integers("dimensions"))
    order = [*(axis for axis in range(len(values[0].shape)) if axis not in axes), *axes]
    return reduced(site, [value.transposed(order) for value in values], initials, len(axes))


def windows_of(
    value: Value, places: Sequence[int], sizes: Sequence[int], steps: Any, gaps: Any
) -> Value:
    """A view by each window's place, and then by its axes that are longer than 1."""
    within = [axis for axis, size in enumerate(sizes) if size > 1]
    return value.viewed(
        [*places, *(sizes[axis] for axis in within)],
        [
            *map(operator.mul, value.strides, steps),
            *(value.strides[axis] * gaps[axis] for axis in within),
        ],
    )


def as_scan(site: Site, sizes: list[int], edges: list[tuple[int, int]]) -> Value | None:
    """JAX writes a cumulative sum as a window as long as its axis."""
    name, (value, initial) = native_name(site), site.operands[:2]
    if not name or initial.number != identity_of(name, site.kind) or site.kind == "i1":
        return None
    for axis, size in enumerate(value.shape):
        is_whole = size > 1 and sizes[axis] == size == math.prod(sizes)
        others = edges[:axis] + edges[axis + 1 :]
        if is_whole and sorted(edges[axis]) == [0, size - 1] and not any(map(any, others)):
            formula = site.formula()
            dims = formula.dims(value.shape)
            scan = SCANS[name](dims[axis], formula.read(value, dims), edges[axis][0] == 0)
            return formula.result(dims, scan, site.kind, value.shape)
    return None


@rule("reduce_window")
def reduce_window(site: Site) -> list[Value]:
    values, initials = halves_of(site)
    sizes = site.integers("window_dimensions")
    ones, edges = [1] * len(sizes), site.padding(len(sizes))
    steps, gaps, dilations = (
        site.integers(key, ones) for key in ("window_strides", "window_dilations", "base_dilations")
    )
    if steps == gaps == dilations == ones and (scan := as_scan(site, sizes, edges)):
        return [scan]
    windows = [
        windows_of(
            padded(site.steps, value, fill, edges, dilations), site.shape, sizes, steps, gaps
        )
        for value, fill in zip(values, initials, strict=True)
    ]
    return reduced(site, windows, initials, len(windows[0].shape) - len(sizes))


@rule("select_and_scatter")
def select_and_scatter(site: Site) -> Value:
    """The gradient of pooling. Windows that overlap are spread in turns, and then added."""
    value, source, initial = site.operands
    sizes = site.integers("window_dimensions")
    ones, test = [1] * len(sizes), site.combiner(0)
    steps = site.integers("window_strides", ones)
    is_comparison = test and test.name == "stablehlo.compare"
    way = is_comparison and stablehlo.ComparisonDirectionAttr(
        test.attributes["comparison_direction"]
    )
    if (
        not way
        or way.value not in ("GE", "LE")
        or test.operands[0] != site.op.regions[0].blocks[0].arguments[0]
        or native_name(site, 1) != ("maximum" if site.kind == "i1" else "add")
        or any(map(any, site.padding(len(sizes))))
    ):
        raise site.refusal("except to add at each window's greatest or least, with no padding")
    windows = windows_of(value, source.shape, sizes, steps, ones)
    flat = site.steps.reshape(windows, (*source.shape, math.prod(sizes)))
    formula = site.formula()
    *places, tap = formula.dims(flat.shape)
    choose = kt.argmax if way.value == "GE" else kt.argmin
    best = choose(tap, formula.read(flat, [*places, tap]))
    chosen = formula.result(places, best, "i32", source.shape)

    result = initial.broadcast(value.shape)
    zero = Value.filled(site.kind, False if site.kind == "i1" else identity_of("add", site.kind))
    for starts in itertools.product(*map(range, [0] * len(sizes), sizes, steps)):
        counts = [min(step, size - at) for at, size, step in zip(starts, sizes, steps, strict=True)]
        spread = site.steps.write(zero, site.steps.new(site.kind, value.shape))
        target = windows_of(spread.part(starts, counts), source.shape, counts, steps, ones)
        formula = site.formula()
        dims = formula.dims(target.shape)
        places, within = dims[: len(sizes)], iter(dims[len(sizes) :])
        own: Any = 0
        for start, count, size in zip(starts, counts, sizes, strict=True):
            own = own * size + start + (next(within) if count > 1 else 0)
        is_chosen = formula.read(chosen, places) == own
        formula.results(
            dims, [kt.select(is_chosen, formula.read(source, places), zero.number)], [target]
        )
        result = site.run_region(site.op.regions[1], [result, spread])[0]
    return result


def picked(steps: Steps, value: Value, indices: Value) -> Value:
    """Along the last axis."""
    formula = Formula(steps, "sort")
    dims = formula.dims(indices.shape)
    element = formula.look_up(value, [*dims[:-1], formula.read(indices, dims)])
    return formula.result(dims, element, value.kind, indices.shape)


@rule("sort")
def sort(site: Site) -> list[Value]:
    """Each element's place is the number of those that go before it. That makes the sort stable."""
    rank = len(site.shape)
    axis = (site.value("dimension") if site.has("dimension") else -1) % rank
    order = [*(other for other in range(rank) if other != axis), axis]
    values = [value.transposed(order) for value in site.operands]
    shape = values[0].shape
    pairs = (*shape, shape[-1])
    if math.prod(pairs) > MOST_COMPARISONS:
        raise site.refusal(f"for {list(site.shape)}: it would take over 2^28 comparisons")
    own = [value.broadcast(pairs, range(rank)) for value in values]
    other = [value.broadcast(pairs, [*range(rank - 1), rank]) for value in values]
    formula = site.formula()
    dims = formula.dims(pairs)
    is_less, is_more = (
        formula.read(
            site.run_region(site.op.regions[0], [*sum(sides, ())])[0].broadcast(pairs), dims
        )
        for sides in (zip(other, own, strict=True), zip(own, other, strict=True))
    )
    goes_before = is_less | (~is_more & (dims[-1] < dims[-2]))
    ranks = formula.result(dims[:-1], kt.sum(dims[-1], kt.select(goes_before, 1, 0)), "i64", shape)
    formula = site.formula()
    *outer, place, source = formula.dims(pairs)
    inverse = kt.max(source, kt.select(formula.read(ranks, [*outer, source]) == place, source, 0))
    sources = formula.result([*outer, place], inverse, "i64", shape)
    back = [order.index(other) for other in range(rank)]
    return [picked(site.steps, value, sources).transposed(back) for value in values]


@rule("chlo.top_k")
def top_k(site: Site) -> list[Value]:
    value = site.operands[0]
    formula = site.formula()
    *outer, rank, inner = formula.dims((*site.shape, value.shape[-1]))
    places = kt.argtop(inner, rank, formula.read(ordered_keys(site.steps, value), [*outer, inner]))
    indices = formula.result([*outer, rank], places, "i32", site.shape)
    return [picked(site.steps, value, indices), indices]
