"""Rules for the operations whose places are data."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from jaxlib.mlir.dialects import stablehlo

from kintile import _core as kt
from kintile._stablehlo.reductions import REDUCTIONS, identity_of, native_name, reduced
from kintile._stablehlo.rules import Site, rule
from kintile._stablehlo.values import Formula, Value

# Any scatter but a sum compares each update with each place.
MOST_COMPARISONS = 2**28


def clamped(start: Any, most: int) -> Any:
    return kt.minimum(kt.maximum(start, 0), most) if most > 0 else 0


def known_starts(starts: Sequence[Value], whole: Sequence[int], part: Sequence[int]) -> Any:
    """None if one that matters is data."""
    spare = [size - own for size, own in zip(whole, part, strict=True)]
    pairs = list(zip(starts, spare, strict=True))
    if any(start.buffer is not None and most > 0 for start, most in pairs):
        return None
    return tuple(min(max(start.number or 0, 0), most) for start, most in pairs)


@rule("dynamic_slice")
def dynamic_slice(site: Site) -> Value:
    value, *starts = site.operands
    known = known_starts(starts, value.shape, site.shape)
    for start, patch in value.patches[::-1] if known is not None else ():
        if start == known and patch.shape == site.shape:
            return patch
        sides = zip(start, patch.shape, known, site.shape, strict=True)
        if all(a < b + length and b < a + size for a, size, b, length in sides):
            break
    value = site.steps.real(value)
    if known is not None:
        return value.part(known, site.shape)
    formula = site.formula()
    dims = formula.dims(site.shape)
    indices = [
        dim + clamped(formula.read(start, []), size - own)
        for dim, start, size, own in zip(dims, starts, value.shape, site.shape, strict=True)
    ]
    return formula.result(dims, formula.look_up(value, indices), site.kind, site.shape)


@rule("dynamic_update_slice")
def dynamic_update_slice(site: Site) -> Value:
    value, update, *starts = site.operands
    if update.shape == value.shape or 0 in update.shape:
        return update if update.shape == value.shape else value
    if (known := known_starts(starts, value.shape, update.shape)) is not None:
        return replace(value, patches=(*value.patches, (known, update)))
    formula = site.formula()
    dims = formula.dims(site.shape)
    indices: list[Any] = []
    inside: Any = True
    for dim, start, size, own in zip(dims, starts, value.shape, update.shape, strict=True):
        index = dim - clamped(formula.read(start, []), size - own)
        inside = inside & (index >= 0) & (index < own) if own < size else inside
        indices.append(0 if own == 1 else index)
    old = formula.read(site.steps.real(value), dims)
    body = kt.select(inside, formula.look_up(update, indices), old)
    return formula.result(dims, body, site.kind, site.shape)


def starts_of(
    formula: Formula, table: Value, vector_axis: int, batch: list[kt.Dim], axes: Sequence[int]
) -> dict[int, Any]:
    """By the axis of the operand that each is for."""
    if vector_axis == len(table.shape):
        return {axis: formula.read(table, batch) for axis in axes}
    return {axis: formula.read(table.at(vector_axis, at), batch) for at, axis in enumerate(axes)}


def offsets_of(
    rank: int, window: list[kt.Dim], dropped: Sequence[int], batched: dict[int, kt.Dim]
) -> list[Any]:
    """For each axis of the operand, the index that is added to its start."""
    rest = iter(window)
    return [
        batched[at] if at in batched else 0 if at in dropped else next(rest) for at in range(rank)
    ]


def batched_axes(
    own: Sequence[int], of_table: Sequence[int], vector_axis: int, batch: list[kt.Dim]
) -> dict[int, kt.Dim]:
    return {axis: batch[at - (at > vector_axis)] for axis, at in zip(own, of_table, strict=True)}


@rule("gather")
def gather(site: Site) -> Value:
    value, table = site.operands
    axes = stablehlo.GatherDimensionNumbers(site.op.attributes["dimension_numbers"])
    sizes, vector_axis = site.integers("slice_sizes"), axes.index_vector_dim
    formula = site.formula()
    dims = formula.dims(site.shape)
    batch = [dim for at, dim in enumerate(dims) if at not in axes.offset_dims]
    indices = offsets_of(
        len(value.shape),
        [dims[at] for at in axes.offset_dims],
        axes.collapsed_slice_dims,
        batched_axes(
            axes.operand_batching_dims, axes.start_indices_batching_dims, vector_axis, batch
        ),
    )
    for axis, start in starts_of(formula, table, vector_axis, batch, axes.start_index_map).items():
        indices[axis] = indices[axis] + clamped(start, value.shape[axis] - sizes[axis])
    return formula.result(dims, formula.look_up(value, indices), site.kind, site.shape)


def scatter_as_rows(site: Site) -> tuple[Value, Value, list[int]]:
    """Flattens the axes that a scatter indexes into rows, and leaves the others as they are.

    Gives each update's row, or -1 if its window is out of range; the updates by that number and
    then by the other axes; and the operand's axes in that order.
    """
    value, table, updates = site.operands
    axes = stablehlo.ScatterDimensionNumbers(site.op.attributes["scatter_dimension_numbers"])
    rank, window = len(value.shape), list(axes.update_window_dims)
    indexed, vector_axis = list(axes.scattered_dims_to_operand_dims), axes.index_vector_dim
    dropped = [*axes.inserted_window_dims, *axes.input_batching_dims]
    of_updates = dict(zip((at for at in range(rank) if at not in dropped), window, strict=True))
    extents = [updates.shape[of_updates[at]] if at in of_updates else 1 for at in range(rank)]
    plain = [at for at in of_updates if at not in indexed and extents[at] == value.shape[at]]
    moving = [at for at in range(len(updates.shape)) if at not in map(of_updates.get, plain)]

    formula = site.formula()
    dims = formula.dims(updates.shape)
    batch = [dim for at, dim in enumerate(dims) if at not in window]
    offsets = offsets_of(
        rank,
        [dims[at] for at in window],
        axes.inserted_window_dims,
        batched_axes(
            axes.input_batching_dims, axes.scatter_indices_batching_dims, vector_axis, batch
        ),
    )
    starts = starts_of(formula, table, vector_axis, batch, indexed)
    others = [at for at in range(rank) if at not in plain]
    row: Any = 0
    inside: Any = True
    for axis in others:
        row = row * value.shape[axis] + offsets[axis] + starts.get(axis, 0)
        if axis in starts:
            inside &= (starts[axis] >= 0) & (starts[axis] <= value.shape[axis] - extents[axis])
    shape = [updates.shape[at] for at in moving]
    rows = formula.result([dims[at] for at in moving], kt.select(inside, row, -1), "i64", shape)
    ordered = updates.transposed([*moving, *(of_updates[at] for at in plain)])
    flat = site.steps.reshape(ordered, (math.prod(shape), *ordered.shape[len(moving) :]))
    return site.steps.reshape(rows, flat.shape[:1]), flat, [*others, *plain]


@rule("scatter")
def scatter(site: Site) -> Value:
    if len(site.operands) != 3:
        raise site.refusal("for several operands at once")
    if 0 in site.operands[2].shape or 0 in site.shape:
        return site.operands[0]
    rows, updates, order = scatter_as_rows(site)
    ordered = site.operands[0].transposed(order)
    row_count = math.prod(site.shape) // math.prod(updates.shape[1:])
    old = site.steps.reshape(ordered, (row_count, *updates.shape[1:]))
    name, block = native_name(site), site.op.regions[0].blocks[0]
    overwrites = list(block.operations[-1].operands) == [block.arguments[1]]
    compared = row_count * (rows.shape[0] if overwrites else math.prod(updates.shape))
    if name != "add" and compared > MOST_COMPARISONS:
        raise site.refusal(f"for {rows.shape[0]} updates of {row_count} places, except as a sum")

    formula = site.formula()
    update, *dims = formula.dims((updates.shape[0], *old.shape))
    is_here = formula.read(rows, [update]) == dims[0]
    if overwrites:
        last = kt.max(update, kt.select(is_here, update, -1))
        winners = formula.result(dims[:1], last, "i64", old.shape[:1])
        formula = site.formula()
        dims = formula.dims(old.shape)
        winner = formula.read(winners, dims[:1])
        taken = formula.look_up(updates, [kt.maximum(winner, 0), *dims[1:]])
        body = kt.select(winner >= 0, taken, formula.read(old, dims))
        new = formula.result(dims, body, site.kind, old.shape)
    elif name:
        term = kt.select(
            is_here, formula.read(updates, [update, *dims[1:]]), identity_of(name, site.kind)
        )
        merged = formula.result(dims, REDUCTIONS[name](update, term), site.kind, old.shape)
        new = site.run_region(site.op.regions[0], [old, merged])[0]
    elif (op := site.combiner()) and op.name == "stablehlo.multiply":
        term = kt.select(is_here, formula.read(updates, [update, *dims[1:]]), 1)
        factors = formula.result([*dims, update], term, site.kind, (*old.shape, updates.shape[0]))
        new = reduced(site, [factors], [old], 1)[0]
    else:
        raise site.refusal("except to set, add, multiply or keep the greatest or least")
    back = [order.index(axis) for axis in range(len(order))]
    return site.steps.reshape(new, ordered.shape).transposed(back)
