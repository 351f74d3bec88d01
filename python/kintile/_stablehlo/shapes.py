"""Rules for the operations that move elements to places that are known."""

import math
from collections.abc import Sequence
from typing import Any

from kintile import _core as kt
from kintile._stablehlo.rules import Site, rule
from kintile._stablehlo.values import Steps, Value

# Up to so many equal pieces are joined by selects, which fuse with what makes and reads them.
MOST_SELECTED_PIECES = 2


@rule("broadcast_in_dim")
def broadcast_in_dim(site: Site) -> Value:
    return site.operands[0].broadcast(site.shape, site.integers("broadcast_dimensions"))


@rule("broadcast")
def broadcast(site: Site) -> Value:
    return site.operands[0].broadcast(site.shape)


@rule("reshape")
def reshape(site: Site) -> Value:
    return site.steps.reshape(site.operands[0], site.shape)


@rule("transpose")
def transpose(site: Site) -> Value:
    return site.operands[0].transposed(site.integers("permutation"))


@rule("reverse")
def reverse(site: Site) -> Value:
    return site.operands[0].reversed(site.integers("dimensions"))


@rule("slice")
def strided_slice(site: Site) -> Value:
    return site.operands[0].part(
        site.integers("start_indices"), site.shape, site.integers("strides")
    )


@rule("iota")
def iota(site: Site) -> Value:
    return site.steps.iota(site.kind, site.shape, site.value("iota_dimension"))


@rule("get_dimension_size")
def dimension_size(site: Site) -> Value:
    return Value.filled(site.kind, site.operands[0].shape[site.value("dimension")])


@rule("optimization_barrier sdy.sharding_constraint")
def unchanged(site: Site) -> list[Value]:
    return site.operands


@rule("concatenate")
def concatenate(site: Site) -> Value:
    axis, pieces = site.value("dimension"), site.operands
    if len(pieces) == MOST_SELECTED_PIECES and pieces[0].shape == pieces[1].shape:
        shape = (*site.shape[:axis], 2, *pieces[0].shape[axis:])
        formula = site.formula()
        dims = formula.dims(shape)
        first, second = (formula.read(piece, dims[:axis] + dims[axis + 1 :]) for piece in pieces)
        both = formula.result(dims, kt.select(dims[axis] == 0, first, second), site.kind, shape)
        return site.steps.reshape(both, site.shape)
    target, start = site.steps.new(site.kind, site.shape), 0
    for piece in pieces:
        site.steps.write(piece, target.along(axis, start, piece.shape[axis]))
        start += piece.shape[axis]
    return target


def padded(
    steps: Steps, value: Value, fill: Value, edges: Sequence[Any], dilations: Sequence[int]
) -> Value:
    """An edge is the elements to add before and after an axis; a negative number takes some off."""
    shape, firsts, counts, starts = [], [], [], []
    for size, (low, high), step in zip(value.shape, edges, dilations, strict=True):
        shape.append(low + max((size - 1) * step + 1, 0) + high)
        firsts.append(max(-(low // step), 0))
        counts.append(max(min((shape[-1] - 1 - low) // step + 1, size) - firsts[-1], 0))
        starts.append(low + firsts[-1] * step)
    kept = value.part(firsts, counts)
    if counts == shape:
        return kept
    if math.prod(counts) == 0:
        return fill.broadcast(shape)
    target = steps.write(fill, steps.new(value.kind, shape))
    steps.write(kept, target.part(starts, counts, dilations))
    return target


@rule("pad")
def pad(site: Site) -> Value:
    lows, highs = site.integers("edge_padding_low"), site.integers("edge_padding_high")
    dilations = [gap + 1 for gap in site.integers("interior_padding")]
    value, fill = site.operands
    return padded(site.steps, value, fill, list(zip(lows, highs, strict=True)), dilations)
