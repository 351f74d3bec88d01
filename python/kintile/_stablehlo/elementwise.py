"""Rules for the operations that work element by element."""

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

from jaxlib.mlir.dialects import stablehlo

from kintile import _core as kt
from kintile._stablehlo.bits import bits_of_float, float_of_bits, ordered_keys
from kintile._stablehlo.rules import RULES, Site, full_name, rule
from kintile._stablehlo.values import Value, bits_of, is_float, limits_of


def is_negative(x: Any) -> Any:
    """True for -0 too."""
    return (x < 0) | ((x == 0) & (1 / x < 0))


def with_sign_of(x: Any, size: Any) -> Any:
    return kt.select(is_negative(x), -size, size)


def expm1(x: Any) -> Any:
    """The first form loses no digits near zero."""
    return kt.select(kt.abs(x) < 1, kt.tanh(x * 0.5) * (kt.exp(x) + 1), kt.exp(x) - 1)


def log1p(x: Any) -> Any:
    """The quotient makes up for the rounding of the sum."""
    near = x + 1
    scale = kt.select(kt.abs(x) < 1, x / (near - 1), 1.0)
    return kt.select(kt.abs(x) < 1e-7, x, kt.log(near) * scale)


def atan2(y: Any, x: Any) -> Any:
    """A guess that is within 0.005, and then one step that cubes its error."""
    short, long = kt.minimum(kt.abs(x), kt.abs(y)), kt.maximum(kt.abs(x), kt.abs(y))
    slope = kt.select(short == long, kt.select(long == 0, 0.0, 1.0), short / long)
    guess = slope / (1 + 0.28 * slope * slope)
    tangent = kt.sin(guess) / kt.cos(guess)
    angle = guess + (slope - tangent) / (1 + slope * tangent)
    angle = kt.select(kt.abs(y) > kt.abs(x), math.pi / 2 - angle, angle)
    return with_sign_of(y, kt.select(is_negative(x), math.pi - angle, angle))


def round_away(x: Any) -> Any:
    whole = kt.floor(kt.abs(x))
    return with_sign_of(x, kt.select(kt.abs(x) - whole >= 0.5, whole + 1, whole))


def quotient(kind: str, a: Any, b: Any) -> Any:
    if is_float(kind):
        return a / b
    return kt.select(b == 0, -1, a // b + kt.select((a % b != 0) & ((a < 0) != (b < 0)), 1, 0))


def remainder(kind: str, a: Any, b: Any) -> Any:
    if is_float(kind):
        return with_sign_of(a, kt.abs(a) % kt.abs(b))
    return kt.select(b == 0, a, a - quotient(kind, a, b) * b)


def unsigned(kind: str, x: Any) -> Any:
    return x & (2 ** bits_of(kind) - 1) if bits_of(kind) < 64 else x


def signed(kind: str, x: Any) -> Any:
    spare = 64 - bits_of(kind)
    return x << spare >> spare


def shift_right_logical(kind: str, x: Any, count: Any) -> Any:
    if bits_of(kind) < 64:
        return unsigned(kind, x) >> count
    return kt.select(count == 0, x, ((x >> 1) & (2**63 - 1)) >> (count - 1))


def count_ones(kind: str, x: Any) -> Any:
    x = unsigned(kind, x)
    for width, mask in (1, 0x5555555555555555), (2, 0x3333333333333333), (4, 0x0F0F0F0F0F0F0F0F):
        x = (x & mask) + ((x >> width) & mask)
    return (x * 0x0101010101010101 >> 56) & 0xFF


def logical(on_bools: Any, on_numbers: Any) -> Callable[..., Any]:
    return lambda kind, a, b: (on_bools if kind == "i1" else on_numbers)(a, b)


PLAIN: dict[str, Callable[..., Any]] = {
    "abs": kt.abs,
    "and": operator.and_,
    "atan2": atan2,
    "cbrt": lambda x: with_sign_of(x, kt.abs(x) ** (1 / 3)),
    "ceil": lambda x: -kt.floor(-x),
    "chlo.erf": kt.erf,
    "chlo.square": lambda x: x * x,
    "clamp": lambda low, x, high: kt.minimum(kt.maximum(x, low), high),
    "cosine": kt.cos,
    "exponential": kt.exp,
    "exponential_minus_one": expm1,
    "floor": kt.floor,
    "is_finite": lambda x: kt.abs(x) < math.inf,
    "log": kt.log,
    "log_plus_one": log1p,
    "logistic": lambda x: 1 / (1 + kt.exp(-x)),
    "negate": operator.neg,
    "not": operator.invert,
    "or": operator.or_,
    "round_nearest_afz": round_away,
    "round_nearest_even": kt.round,
    "rsqrt": kt.rsqrt,
    "shift_left": operator.lshift,
    "sign": lambda x: kt.select(x > 0, 1, kt.select(x < 0, -1, x)),
    "sine": kt.sin,
    "sqrt": kt.sqrt,
    "subtract": operator.sub,
    "tan": lambda x: kt.sin(x) / kt.cos(x),
    "tanh": kt.tanh,
    "xor": operator.xor,
}
# These take their operands' type first.
TYPED: dict[str, Callable[..., Any]] = {
    "add": logical(operator.or_, operator.add),
    "divide": quotient,
    "maximum": logical(operator.or_, kt.maximum),
    "minimum": logical(operator.and_, kt.minimum),
    "multiply": logical(operator.and_, operator.mul),
    "popcnt": count_ones,
    "remainder": remainder,
    "shift_right_arithmetic": lambda kind, x, count: signed(kind, x) >> count,
    "shift_right_logical": shift_right_logical,
}


def mapped(site: Site, formula: Callable[..., Any]) -> Value:
    return site.steps.map(site.name.partition(".")[2], formula, site.kind, *site.operands)


def typed(site: Site, formula: Callable[..., Any]) -> Value:
    """A maximum with minus infinity would hide a running maximum from the compiler."""
    neutral = {"stablehlo.maximum": -math.inf, "stablehlo.minimum": math.inf}.get(site.name)
    for side, other in zip(site.operands, site.operands[::-1], strict=True):
        if neutral is not None and side.number == neutral and side.shape == other.shape:
            return other
    return mapped(site, partial(formula, site.operands[0].kind))


RULES.update({full_name(name): partial(mapped, formula=own) for name, own in PLAIN.items()})
RULES.update({full_name(name): partial(typed, formula=own) for name, own in TYPED.items()})


@rule("select")
def select(site: Site) -> Value:
    condition, if_true, if_false = site.operands
    if condition.buffer is None and if_true.shape == if_false.shape == site.shape:
        return if_true if condition.number else if_false
    return mapped(site, kt.select)


@rule("power")
def power(site: Site) -> Value:
    if not is_float(site.kind):
        raise site.refusal("for integers")
    return mapped(site, operator.pow)


@rule("compare")
def compare(site: Site) -> Value:
    name = stablehlo.ComparisonDirectionAttr(site.op.attributes["comparison_direction"]).value
    order = site.has("compare_type") and site.op.attributes["compare_type"]
    if order and stablehlo.ComparisonTypeAttr(order).value == "TOTALORDER":
        site.operands = [ordered_keys(site.steps, side) for side in site.operands]
    return mapped(site, getattr(operator, name.lower()))


def converted(site: Site, value: Value, kind: str) -> Value:
    def convert(x: Any) -> Any:
        if kind == "i1":
            return x != 0
        if is_float(value.kind) and not is_float(kind):
            low, high = limits_of(kind)
            return kt.minimum(kt.maximum(kt.cast(x, "int64"), low), high)
        return x

    if kind == "f8E4M3FN" and value.kind != kind:
        raise site.refusal("into f8E4M3FN, whose overflow Kintile treats in its own way")
    return value if value.kind == kind else site.steps.map("convert", convert, kind, value)


@rule("convert")
def convert(site: Site) -> Value:
    return converted(site, site.operands[0], site.kind)


@rule("bitcast_convert")
def bitcast(site: Site) -> Value:
    (value,) = site.operands
    if value.kind == site.kind:
        return value
    if value.shape != site.shape or any(kind.startswith("f8") for kind in (value.kind, site.kind)):
        raise site.refusal(f"from {value.kind} to {site.kind}")
    bits = bits_of_float(site.steps, value) if is_float(value.kind) else value
    if is_float(site.kind):
        return float_of_bits(site.steps, bits, site.kind)
    return site.steps.map("bitcast", lambda x: x, site.kind, bits)


@rule("reduce_precision")
def reduce_precision(site: Site) -> Value:
    own = {"f32": (8, 23), "bf16": (8, 7), "f16": (5, 10)}.get(site.kind, (0, 0))
    exponent = min(site.value("exponent_bits"), own[0])
    fraction = min(site.value("mantissa_bits"), own[1])
    if (exponent, fraction) == own:
        return site.operands[0]
    if (exponent, fraction) != (8, 7):
        raise site.refusal("except to the precision of bf16")
    return converted(site, converted(site, site.operands[0], "bf16"), site.kind)


@rule("map")
def map_region(site: Site) -> Value:
    return site.run_region(site.op.regions[0], site.operands)[0].broadcast(site.shape)


@rule("batch_norm_inference")
def batch_norm(site: Site) -> Value:
    def normalised(x: Any, scale: Any, offset: Any, mean: Any, variance: Any) -> Any:
        return (x - mean) * (kt.rsqrt(variance + site.value("epsilon")) * scale) + offset

    x, *vectors = site.operands
    spread = [vector.broadcast(x.shape, [site.value("feature_index")]) for vector in vectors]
    return site.steps.map("batch_norm", normalised, site.kind, x, *spread)
