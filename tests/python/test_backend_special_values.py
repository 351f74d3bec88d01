"""Every pointwise rule of the backend against eager, on all pairs of special values."""

import math
import operator
from functools import partial

import pytest
import torch
from kintile._torch.rules import RULES
from models import strict

pytestmark = pytest.mark.usefixtures("fresh_dynamo")

FLOATS = [torch.float32, torch.bfloat16, torch.float16]
INTEGERS = [torch.int64, torch.int32]


def named(names):
    return {name: getattr(torch, name) for name in names.split()}


UNARY = named("neg abs floor ceil round trunc sign relu isnan isinf logical_not clone")
INEXACT = named(
    "exp exp2 expm1 log log2 log10 log1p sqrt rsqrt tanh erf sin cos sigmoid reciprocal"
)
BINARY = named(
    "add sub mul div maximum minimum eq ne lt le gt ge logical_and logical_or logical_xor"
) | {
    "where": lambda a, b: torch.where(a > 1, a, b),
    "clamp": lambda a, b: a.clamp(b, -b),
}
DIVISIONS = named("floor_divide remainder fmod") | {
    "trunc division": partial(torch.div, rounding_mode="trunc")
}
ON_BOOLS = named("bitwise_and bitwise_or bitwise_xor add mul maximum minimum eq lt") | {
    "bitwise_not": lambda a, b: ~a
}
SHIFTS = named("bitwise_left_shift bitwise_right_shift") | {
    "__lshift__": operator.lshift,
    "__rshift__": operator.rshift,
}
CONSTANTS = [0, 1, -1, 2, -2, 3, -3, 0.5, -0.5, 0.1, 1.5, 7, -7, 17, math.inf, -math.inf, math.nan]
# Which zero these give where both are there is not defined, and varies in eager.
EITHER_ZERO = "maximum", "minimum", "clamp", "relu"


def special(dtype):
    if not dtype.is_floating_point:
        limits = torch.iinfo(dtype)
        sizes = [1, 2, 3, 5, 16, 2**24 + 1, 2**30, limits.max - 1, limits.max]
        return torch.tensor([0, limits.min, *sizes, *(-size for size in sizes)], dtype=dtype)
    limits = torch.finfo(dtype)
    sizes = [0.0, limits.tiny * limits.eps, limits.tiny, limits.eps, 0.1, 0.5, 1, 1.5, 2, 3, 5]
    sizes += [10, 15, 100, 1000, 8192, min(1e8, limits.max / 2), limits.max, math.inf]
    return torch.tensor([math.nan, *sizes, *(-size for size in sizes)], dtype=dtype)


def pairs(left, right):
    """With gaps, which keep eager to its scalar loops. Some vector ones overflow."""
    columns = left.repeat_interleave(len(right)), right.repeat(len(left))
    return [column.repeat_interleave(2)[::2] for column in columns]


def assert_all_as_eager(functions, *inputs, ulps=0):
    def function(*inputs):
        return {name: one(*inputs) for name, one in functions.items()}

    wanted, faults = function(*inputs), []
    for name, found in strict(function)(*inputs).items():
        theirs = wanted[name]
        assert found.dtype == theirs.dtype, name
        is_right = found == theirs
        if found.is_floating_point():
            limits = torch.finfo(found.dtype)
            # Kintile's exp flushes results below 1.7e-38, and subnormal numbers are evenly spaced.
            least = ulps * max(2e-38, limits.tiny * limits.eps)
            near = torch.isclose(found.double(), theirs.double(), ulps * limits.eps, least)
            same_sign = (found.signbit() == theirs.signbit()) | name.startswith(EITHER_ZERO)
            # Eager's log1p of the least negative number is +0.
            same_sign |= (found != theirs) & (theirs == 0)
            is_right = (near & same_sign) | (found.isnan() & theirs.isnan())
        for at in (~is_right).nonzero()[:4, 0]:
            arguments = [x[at].item() for x in inputs]
            faults.append(f"{name}{arguments} is {found[at].item()}, not {theirs[at].item()}")
    assert not faults, "\n".join(faults)


def ulps_of(dtype):
    return 1 if dtype.itemsize == 2 else 8


@pytest.mark.parametrize("dtype", FLOATS + INTEGERS)
def test_functions_of_one_value(dtype):
    assert_all_as_eager(UNARY, special(dtype))
    assert_all_as_eager(INEXACT, special(dtype), ulps=ulps_of(dtype))


@pytest.mark.parametrize(
    ("left", "right"),
    [*zip(FLOATS + INTEGERS, FLOATS + INTEGERS, strict=True), (torch.int64, torch.bfloat16)],
)
def test_functions_of_two_values(left, right):
    a, b = special(left), special(right)
    assert_all_as_eager(BINARY, *pairs(a, b))
    if right.is_floating_point:
        assert_all_as_eager(DIVISIONS, *pairs(a, b))
        assert_all_as_eager(named("pow"), *pairs(a, b), ulps=ulps_of(right))
    else:
        # The least integer over -1 overflows, on which eager's division traps.
        assert_all_as_eager(DIVISIONS, *pairs(a, b[(b != 0) & (b != -1)]))


def with_constants(functions, constants):
    return {
        f"{name} {constant}": lambda x, function=function, constant=constant: function(x, constant)
        for name, function in functions.items()
        for constant in constants
    }


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_floats_and_constants(dtype):
    x = pairs(special(dtype), special(dtype)[:1])[0]
    powers = {"x **": operator.pow, "** x": lambda x, base: base**x}
    assert_all_as_eager(with_constants(powers, CONSTANTS), x, ulps=ulps_of(dtype))
    functions = DIVISIONS | named("add mul div le")
    assert_all_as_eager(with_constants(functions, [0.1, -3, math.inf]), x)


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integers_and_constants(dtype):
    assert_all_as_eager(with_constants(DIVISIONS, [5, -5, 1]), special(dtype))
    assert_all_as_eager(with_constants(named("pow"), [0, 1, 3]), special(dtype))


@pytest.mark.parametrize("dtype", [*INTEGERS, torch.int8, torch.uint8])
def test_bits(dtype):
    values = special(torch.int32).to(dtype) if dtype.itemsize == 1 else special(dtype)
    assert_all_as_eager(ON_BOOLS | SHIFTS | named("sub ge"), *pairs(values, values))


def test_bools():
    assert_all_as_eager(ON_BOOLS, *pairs(*[torch.tensor([False, True])] * 2))


@pytest.mark.parametrize("dtype", FLOATS + INTEGERS)
def test_casts(dtype):
    x = special(dtype)
    casts = {str(to): partial(torch.Tensor.to, dtype=to) for to in [*FLOATS, *INTEGERS, torch.bool]}
    # What a float out of an integer's range becomes is not defined.
    assert_all_as_eager(casts, x[x.double().abs() < 2**31] if dtype.is_floating_point else x)
    assert_all_as_eager({name: casts[name] for name in map(str, [*FLOATS, torch.bool])}, x)


def test_no_pointwise_rule_is_left_out():
    covered = {*UNARY, *INEXACT, *BINARY, *DIVISIONS, *ON_BOOLS, *SHIFTS, "pow", "max", "min"}
    packets = {getattr(op, "overloadpacket", op) for op in RULES}
    pointwise = {
        packet.__name__
        for packet in packets
        if any(torch.Tag.pointwise in getattr(packet, name).tags for name in packet.overloads())
    }
    assert pointwise <= covered
