"""The bits of floats, which no formula can see."""

import math
from dataclasses import replace

import ml_dtypes
import numpy as np

from kintile import _core as kt
from kintile._stablehlo.values import Formula, Steps, Value

# Each float type as NumPy has it, and the integer type of its width.
TWINS = {
    "f32": (np.float32, "i32"),
    "bf16": (ml_dtypes.bfloat16, "i16"),
    "f16": (np.float16, "i16"),
}


def recast(steps: Steps, value: Value, kind: str, factor: float) -> Value:
    """The stretch of its buffer that the value spans, as `factor` times as many of another type."""
    reaches = [(size - 1) * stride for size, stride in zip(value.shape, value.strides, strict=True)]
    below, length = sum(min(reach, 0) for reach in reaches), sum(map(abs, reaches)) + 1
    target = steps.new(kind, [int(length * factor)])
    steps.builder.bitcast([value.viewed([length], [1], below).view()], [target.view()])
    strides = [int(stride * factor) for stride in value.strides]
    return target.viewed(value.shape, strides, int(-below * factor))


def bits_of_float(steps: Steps, value: Value) -> Value:
    """As a signed integer."""
    real, kind = TWINS[value.kind]
    if value.buffer is None or 0 in value.shape:
        number = np.array(0 if value.number is None else value.number, real)
        return Value.filled(kind, int(number.view(f"i{number.itemsize}")), value.shape)
    if kind == "i32":
        return recast(steps, value, kind, 1)
    low = recast(steps, value, "ui8", 2)
    high = replace(low, offset=low.offset + 1)
    return steps.map("bitcast", lambda low, high: low | high << 8, kind, low, high)


def float_of_bits(steps: Steps, value: Value, kind: str) -> Value:
    real, own = TWINS[kind]
    if value.buffer is None:
        number = np.array(value.number).astype(f"i{np.dtype(real).itemsize}").view(real)
        return Value.filled(kind, float(number), value.shape)
    if own == "i32":
        return recast(steps, steps.map("bitcast", lambda x: x, own, value), kind, 1)
    formula = Formula(steps, "bitcast")
    *dims, byte = formula.dims((*value.shape, 2))
    pairs = formula.result(
        [*dims, byte], formula.read(value, dims) >> 8 * byte, "ui8", (*value.shape, 2)
    )
    target = steps.new(kind, value.shape)
    count = math.prod(value.shape)
    steps.builder.bitcast(
        [pairs.viewed([2 * count], [1]).view()], [target.viewed([count], [1]).view()]
    )
    return target


def ordered_keys(steps: Steps, value: Value) -> Value:
    """Integers in the total order of floats: -0 is below 0, and each NaN beyond an infinity."""
    if value.kind not in TWINS:
        return value
    bits = bits_of_float(steps, value)
    size = 2**31 - 1 if bits.kind == "i32" else 2**15 - 1
    return steps.map("key", lambda x: kt.select(x < 0, x ^ size, x), bits.kind, bits)
