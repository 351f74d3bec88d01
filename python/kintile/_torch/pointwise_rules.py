"""Rules for operations on single elements, and for those that make a tensor from nothing."""

import math
import operator
from collections.abc import Callable
from typing import Any

import torch
from torch._prims_common import ELEMENTWISE_TYPE_PROMOTION_KIND, elementwise_dtypes
from torch.fx import Node

from kintile import _core as kt
from kintile._torch.builder import Value
from kintile._torch.rules import Site, dtype_of, rule
from kintile._torch.signature import TYPE_NAMES


def truth(x: Value) -> Value:
    return kt.cast(x, "bool")


def trunc(x: Value) -> Value:
    return kt.select(x < 0, -kt.floor(-x), kt.floor(x))


def log1p(x: Value) -> Value:
    # The quotient makes up for the rounding of 1 + x.
    return kt.select((1 + x == 1) | (x == math.inf), x, kt.log(1 + x) * (x / ((1 + x) - 1)))


def expm1(x: Value) -> Value:
    return kt.select(abs(x) < 1, 2 * kt.tanh(x / 2) / (1 - kt.tanh(x / 2)), kt.exp(x) - 1)


# Their operands are first converted to the type of the result.
PLAIN: dict[str, Callable[..., Value]] = {
    "neg": operator.neg,
    "abs": kt.abs,
    "exp": kt.exp,
    "log": kt.log,
    "log2": kt.log2,
    "log10": kt.log10,
    "sqrt": kt.sqrt,
    "rsqrt": kt.rsqrt,
    "tanh": kt.tanh,
    "erf": kt.erf,
    "sin": kt.sin,
    "cos": kt.cos,
    "maximum": kt.maximum,
    "minimum": kt.minimum,
    "bitwise_not": operator.invert,
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "bitwise_left_shift __lshift__": operator.lshift,
    "bitwise_right_shift __rshift__": operator.rshift,
    "log1p": log1p,
    "expm1": expm1,
    "exp2": lambda x: 2.0**x,
    "reciprocal": lambda x: 1 / x,
    "sigmoid": lambda x: 1 / (1 + kt.exp(-x)),
    "relu": lambda x: kt.maximum(x, 0),
    "sign": lambda x: kt.select(x > 0, 1, kt.select(x < 0, -1, 0)),
}
ROUNDINGS: dict[str, Callable[..., Value]] = {
    "floor": kt.floor,
    "ceil": lambda x: -kt.floor(-x),
    "round.default": kt.round,
    "trunc": trunc,
}
TESTS: dict[str, Callable[..., Value]] = {
    "isnan": lambda x: x != x,
    "isinf": lambda x: abs(x) == math.inf,
    "logical_not": lambda x: ~truth(x),
    "logical_and": lambda a, b: truth(a) & truth(b),
    "logical_or": lambda a, b: truth(a) | truth(b),
    "logical_xor": lambda a, b: truth(a) != truth(b),
}


def on_elements(function: Callable[..., Value]) -> Callable[..., Value]:
    return lambda at, *operands: function(*map(at, operands))


def converted(function: Callable[..., Value]) -> Callable[..., Value]:
    return lambda at, *operands: function(*map(at.as_type, operands))


def rounding(function: Callable[..., Value]) -> Callable[..., Value]:
    return lambda at, x: function(at(x)) if at.dtype.is_floating_point else at(x)


def comparing(function: Callable[..., Value]) -> Callable[..., Value]:
    def formula(at: Site, *operands: Any) -> Value:
        dtype = elementwise_dtypes(
            *(x.meta["val"] if isinstance(x, Node) else x for x in operands),
            type_promotion_kind=ELEMENTWISE_TYPE_PROMOTION_KIND.NO_OPMATH,
        )[1]
        return function(*(at.as_type(x, dtype) for x in operands))

    return formula


for name, function in PLAIN.items():
    rule("pointwise", name)(converted(function))
for name, function in ROUNDINGS.items():
    rule("pointwise", name)(rounding(function))
for name, function in TESTS.items():
    rule("pointwise", name)(on_elements(function))
for name in "eq", "ne", "lt", "le", "gt", "ge":
    rule("pointwise", name)(comparing(getattr(operator, name)))


@rule("pointwise", "where.self")
def where(at: Site, condition: Node, a: Any, b: Any) -> Value:
    return kt.select(at.as_type(condition, torch.bool), at.as_type(a), at.as_type(b))


def times(at: Site, value: Value, alpha: Any) -> Value:
    return value if isinstance(alpha, int | float) and alpha == 1 else value * at(alpha)


@rule("pointwise", "add")
def add(at: Site, a: Any, b: Any, alpha: Any = 1) -> Value:
    return at.as_type(a) + times(at, at.as_type(b), alpha)


@rule("pointwise", "sub")
def sub(at: Site, a: Any, b: Any, alpha: Any = 1) -> Value:
    return at.as_type(a) - times(at, at.as_type(b), alpha)


def is_single(at: Site, operand: Any) -> bool:
    return dtype_of(operand) is None or all(size == 1 for size in at.builder.shape(operand))


def scale_of(at: Site, b: Any) -> Value:
    """PyTorch does not narrow a lone number that multiplies or divides floats."""
    is_kept = at.dtype.is_floating_point and is_single(at, b)
    return at.as_type(b, torch.float32 if is_kept else None)


@rule("pointwise", "mul")
def multiply(at: Site, a: Any, b: Any) -> Value:
    return at.as_type(a) * scale_of(at, b)


def divisor_of(at: Site, b: Any) -> Value:
    """For integers."""
    is_safe = isinstance(b, int) and 0 < abs(b) < 2**31
    return b if is_safe else at.builder.nonzero(at.as_type(b))


def truncated_quotient(a: Value, b: Value) -> Value:
    return a // b + kt.select((a % b != 0) & ((a < 0) != (b < 0)), 1, 0)


def fmod(a: Value, b: Value) -> Value:
    rest = abs(a) % abs(b)
    return kt.select(a < 0, -rest, kt.select(a == 0, a * rest, rest))


def narrow_floor_quotient(a: Value, b: Value, dtype: str) -> Value:
    """PyTorch takes the steps of Python's `//` in the narrow type, and each one rounds."""
    rest = fmod(a, b)
    whole = kt.cast(kt.cast(a - rest, dtype) / b, dtype)
    whole = kt.cast(whole - kt.select((rest != 0) & ((b < 0) != (rest < 0)), 1, 0), dtype)
    nearest = kt.floor(whole) + kt.select(whole - kt.floor(whole) > 0.5, 1, 0)
    return kt.select(b == 0, a / b, kt.select(whole == 0, a / b * 0.0, nearest))


@rule("pointwise", "div")
def divide(at: Site, x: Any, y: Any, rounding_mode: str | None = None) -> Value:
    a = at.as_type(x)
    if not at.dtype.is_floating_point:
        b = divisor_of(at, y)
        return truncated_quotient(a, b) if rounding_mode == "trunc" else a // b
    b = scale_of(at, y)
    if rounding_mode is None:
        return a / b
    if at.dtype == torch.float32 or is_single(at, y):
        return trunc(a / b) if rounding_mode == "trunc" else a // b
    dtype = TYPE_NAMES[at.dtype]
    is_truncated = rounding_mode == "trunc"
    return trunc(kt.cast(a / b, dtype)) if is_truncated else narrow_floor_quotient(a, b, dtype)


@rule("pointwise", "remainder")
def remainder(at: Site, x: Any, y: Any) -> Value:
    a = at.as_type(x)
    if not at.dtype.is_floating_point:
        return a % divisor_of(at, y)
    rest = a % at.as_type(y)
    # PyTorch's zero has the sign of the dividend.
    return kt.select(rest == 0, a * 0.0, rest)


@rule("pointwise", "fmod")
def truncated_remainder(at: Site, x: Any, y: Any) -> Value:
    a = at.as_type(x)
    if not at.dtype.is_floating_point:
        b = divisor_of(at, y)
        return a - truncated_quotient(a, b) * b
    return fmod(a, at.as_type(y))


def unless_float_or_small(x: Any, exponent: Any) -> str | None:
    if type(exponent) is int and 0 <= exponent <= 16:
        return None
    values = [value.meta["val"] if isinstance(value, Node) else value for value in (x, exponent)]
    is_float = any(
        value.is_floating_point() if torch.is_tensor(value) else isinstance(value, float)
        for value in values
    )
    return None if is_float else "an integer's exponent must be a constant from 0 to 16"


# PyTorch computes these so too, and they differ from pow at -0 and -inf.
ROOTS = {0.5: kt.sqrt, -0.5: kt.rsqrt}


@rule("pointwise", "pow", unless_float_or_small)
def power(at: Site, x: Any, exponent: Any) -> Value:
    base = at.as_type(x)
    if not isinstance(exponent, int | float):
        return base ** at.as_type(exponent)
    if exponent in ROOTS:
        return ROOTS[exponent](base)
    if exponent in range(-3, 17):
        product = base ** abs(int(exponent)) if exponent else 1
        return 1 / product if exponent < 0 else product
    return base ** at.as_type(exponent)


@rule("pointwise", "clamp")
def clamp(at: Site, x: Any, min: Any = None, max: Any = None) -> Value:
    raised = at(x) if min is None else kt.maximum(at(x), at(min))
    return raised if max is None else kt.minimum(raised, at(max))


@rule("pointwise", "_to_copy clone lift_fresh_copy")
def convert(at: Site, x: Any, **_: Any) -> Value:
    return kt.cast(at(x), TYPE_NAMES[at.dtype])


@rule("pointwise", "copy")
def copy(at: Site, target: Any, source: Any, non_blocking: bool = False) -> Value:
    return convert(at, source)


@rule("pointwise", "full full_like fill.Scalar")
def full(at: Site, shape: Any, value: Any = None, fill_value: Any = None, **_: Any) -> Value:
    return convert(at, fill_value if value is None else value)


@rule("pointwise", "scalar_tensor")
def scalar(at: Site, value: Any, **_: Any) -> Value:
    return convert(at, value)


@rule("pointwise", "empty empty_strided empty_permuted empty_like")
def empty(at: Site, *_: Any, **__: Any) -> Value:
    return 0


@rule("pointwise", "arange")
def arange(at: Site, *bounds: Any, step: Any = 1, **_: Any) -> Value:
    start, _end, step = (*((0,) * (len(bounds) == 1)), *bounds, step)[:3]
    # Whole numbers stay exact. For an integer result, PyTorch truncates both.
    start, step = (
        int(value)
        if isinstance(value, float)
        and (not at.dtype.is_floating_point or (value.is_integer() and abs(value) < 2**40))
        else value
        for value in (start, step)
    )
    return times(at, at.builder.value_of(at.index[0]), step) + at(start)
