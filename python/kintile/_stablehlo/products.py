"""Rules for matrix products and convolutions."""

from collections.abc import Sequence
from typing import Any

from jaxlib.mlir.dialects import stablehlo

from kintile import _core as kt
from kintile._stablehlo.elementwise import converted
from kintile._stablehlo.rules import Site, rule
from kintile._stablehlo.shapes import padded
from kintile._stablehlo.values import Value, is_float


def factors_of(site: Site) -> list[Value]:
    """A narrow float is multiplied as it is, and any other operand in the result's type."""
    return [
        side if is_float(side.kind) == is_float(site.kind) else converted(site, side, site.kind)
        for side in site.operands
    ]


def total(site: Site, dims: Sequence[kt.Dim], a: Any, b: Any) -> Any:
    term = kt.cast(a & b, "int64") if site.operands[0].kind == site.kind == "i1" else a * b
    result = kt.sum(list(dims), term) if dims else term
    return result != 0 if site.kind == "i1" else result


def product(site: Site, batch: Sequence[Sequence[int]], summed: Sequence[Sequence[int]]) -> Value:
    """Each of the two lists has the left side's axes, and then the right's."""
    formula, sides = site.formula(), factors_of(site)
    dims = formula.dims(site.shape)
    depth = formula.dims([sides[0].shape[axis] for axis in summed[0]])
    own = iter(dims[len(batch[0]) :])
    reads = []
    for side, both, inner in zip(sides, batch, summed, strict=True):
        known = dict(zip(both, dims, strict=False)) | dict(zip(inner, depth, strict=True))
        axes = range(len(side.shape))
        reads.append(formula.read(side, [known[at] if at in known else next(own) for at in axes]))
    return formula.result(dims, total(site, depth, *reads), site.kind, site.shape)


@rule("dot_general")
def dot_general(site: Site) -> Value:
    axes = stablehlo.DotDimensionNumbers(site.op.attributes["dot_dimension_numbers"])
    return product(
        site,
        [axes.lhs_batching_dimensions, axes.rhs_batching_dimensions],
        [axes.lhs_contracting_dimensions, axes.rhs_contracting_dimensions],
    )


@rule("dot")
def dot(site: Site) -> Value:
    return product(site, [[], []], [[len(site.operands[0].shape) - 1], [0]])


def in_groups(value: Value, axis: int, groups: int) -> Value:
    """With a new first axis, for the groups that `axis` is cut into."""
    part = value.along(axis, 0, value.shape[axis] // groups)
    return part.viewed(
        (groups, *part.shape), (part.shape[axis] * part.strides[axis], *part.strides)
    )


@rule("convolution")
def convolution(site: Site) -> Value:
    axes = stablehlo.ConvDimensionNumbers(site.op.attributes["dimension_numbers"])
    image, weight = factors_of(site)
    rank = len(axes.input_spatial_dimensions)
    # As [batch, channel, ...] and [filter, channel, ...].
    image = image.transposed(
        [axes.input_batch_dimension, axes.input_feature_dimension, *axes.input_spatial_dimensions]
    )
    weight = weight.transposed(
        [
            axes.kernel_output_feature_dimension,
            axes.kernel_input_feature_dimension,
            *axes.kernel_spatial_dimensions,
        ]
    )
    flips = site.integers("window_reversal")
    weight = weight.reversed([2 + axis for axis, is_flipped in enumerate(flips) if is_flipped])
    zero = Value.filled(image.kind, 0.0 if is_float(image.kind) else 0)
    gaps = [1, 1, *site.integers("lhs_dilation", [1] * rank)]
    image = padded(site.steps, image, zero, [(0, 0)] * len(gaps), gaps)
    by_batch, by_channel = site.value("batch_group_count"), site.value("feature_group_count")
    image = in_groups(image, 0 if by_batch > 1 else 1, by_batch * by_channel)
    weight = in_groups(weight, 0, by_batch * by_channel)

    feature = axes.output_feature_dimension
    shape = (*site.shape[:feature], *weight.shape[:2], *site.shape[feature + 1 :])
    formula = site.formula()
    dims = formula.dims(shape)
    group, own_filter = dims[feature : feature + 2]
    batch, *places = (
        dims[axis + (axis > feature)]
        for axis in (axes.output_batch_dimension, *axes.output_spatial_dimensions)
    )
    channel, *taps = formula.dims(weight.shape[2:])
    indices: list[Any] = []
    inside: Any = True
    for place, tap, size, step, gap, (low, high) in zip(
        places,
        taps,
        image.shape[3:],
        site.integers("window_strides", [1] * rank),
        site.integers("rhs_dilation", [1] * rank),
        site.padding(rank),
        strict=True,
    ):
        indices.append(place * step + tap * gap - low)
        if low > 0 or high > 0:
            inside = inside & (indices[-1] >= 0) & (indices[-1] < size)
    pixel = formula.look_up(image, [group, batch, channel, *indices])
    pixel = pixel if inside is True else kt.select(inside, pixel, zero.number)
    factor = formula.read(weight, [group, own_filter, channel, *taps])
    result = formula.result(dims, total(site, [*taps, channel], pixel, factor), site.kind, shape)
    return site.steps.reshape(result, site.shape)
