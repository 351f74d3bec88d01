"""What kernels call. Each operation means what it does in dsl/scalar.cpp.

Triton's interpreter has no libdevice and no bf16 arithmetic, so some have a second branch for it.
"""

import triton
import triton.language as tl
from triton.language.extra import libdevice

_INTERPRETED = tl.constexpr(triton.knobs.runtime.interpret)


@triton.jit
def _multiples(numbers: tl.tuple, EIGHTS: tl.constexpr) -> tl.tuple:
    """Triton notices only multiples of 16, but those of 8 already allow its widest loads."""
    known = ()
    for at in tl.static_range(len(numbers)):
        known += (numbers[at] // 8 * 8 if EIGHTS >> at & 1 else numbers[at],)
    return known


@triton.jit
def _load(
    blocks: "tl.tensor_descriptor | None",
    FLIPPED: tl.constexpr,
    corner: tl.tuple,
    pointers: tl.tensor,
    mask: tl.tensor,
) -> tl.tensor:
    """One block, by the tensor memory accelerator if the host could describe its tensor."""
    if blocks is None:
        return tl.load(pointers, mask, 0)
    elif FLIPPED:
        swapped = corner[:-2] + (corner[-1], corner[-2])  # noqa: RUF005 - Triton has no unpacking
        at = [tl.cast(at, tl.int32) for at in swapped]
        return blocks.load(at).reshape(pointers.shape[1], pointers.shape[0]).T
    else:
        return blocks.load([tl.cast(at, tl.int32) for at in corner]).reshape(pointers.shape)


@triton.jit
def _mask(holds: tl.tensor) -> tl.tensor:
    """The interpreter gives a comparison of scalars their type, and then refuses it as a mask."""
    return tl.where(holds, True, False) if _INTERPRETED else holds


@triton.jit
def _dot(
    a: tl.tensor, b: tl.tensor, total: "tl.tensor | None", PRECISION: tl.constexpr
) -> tl.tensor:
    if _INTERPRETED and a.dtype != tl.int8:
        a, b = a.to(tl.float32), b.to(tl.float32)
    if a.dtype == tl.float32:
        return tl.dot(a, b, total, input_precision=PRECISION)
    else:
        return tl.dot(a, b, total)


@triton.jit
def _flattened(operand: tl.tensor, SHAPE: tl.constexpr) -> tl.tensor:
    """The sum keeps Triton from reshaping it in shared memory, which fails for a short axis."""
    return (operand.to(tl.float32).reshape(SHAPE) + 0.0).to(operand.dtype)


@triton.jit
def _to_bf16(x: tl.tensor) -> tl.tensor:
    if _INTERPRETED:
        bits = x.to(tl.uint32, bitcast=True)
        bits = tl.where(x == x, bits + 0x7FFF + (bits >> 16 & 1), bits | 0x400000)
        return (bits >> 16).to(tl.uint16).to(tl.bfloat16, bitcast=True)
    else:
        return x.to(tl.bfloat16)


@triton.jit
def _to_integer(x: tl.tensor, TYPE: tl.constexpr) -> tl.tensor:
    """It saturates, and NaN gives zero."""
    LEAST: tl.constexpr = TYPE.get_int_min_value()
    LARGEST: tl.constexpr = TYPE.get_int_max_value()
    is_inside = (x > LEAST + 0.0) & (x < LARGEST + 1.0)
    edge = tl.where(x > 0, tl.full((), LARGEST, TYPE), tl.full((), LEAST, TYPE))
    return tl.where(is_inside | (x != x), tl.where(is_inside, x, 0.0).to(TYPE), edge)


@triton.jit
def _round(x: tl.tensor) -> tl.tensor:
    """Halves go to the even neighbour, and a zero keeps the sign."""
    down = tl.floor(x)
    is_odd = tl.floor(down * 0.5) != down * 0.5
    whole = tl.where((x - down > 0.5) | ((x - down == 0.5) & is_odd), down + 1, down)
    return tl.where(whole == 0, x * 0.0, whole)


@triton.jit
def _to_byte_float(
    x: tl.tensor,
    FRACTION_BITS: tl.constexpr,
    BIAS: tl.constexpr,
    LARGEST: tl.constexpr,
    OVERFLOW: tl.constexpr,
) -> tl.tensor:
    bits = x.to(tl.int32, bitcast=True)
    exponent = tl.maximum((bits >> 23 & 255) - 127, 1 - BIAS)
    scale = (127 + FRACTION_BITS - exponent << 23).to(tl.float32, bitcast=True)
    steps = _round(tl.where(exponent < 128, tl.abs(x), 0.0) * scale).to(tl.int32)
    code = (exponent + BIAS - 1 << FRACTION_BITS) + steps
    code = tl.where(x == x, tl.where(code > LARGEST, OVERFLOW, code), 0x7F)
    return (code | bits >> 24 & 0x80).to(tl.uint8)


@triton.jit
def _from_e5m2(code: tl.tensor) -> tl.tensor:
    """It is the upper half of an f16."""
    return (code.to(tl.uint16) << 8).to(tl.float16, bitcast=True).to(tl.float32)


@triton.jit
def _from_e4m3(code: tl.tensor) -> tl.tensor:
    """Read as an f16, whose bias is 8 more."""
    bits = code.to(tl.uint16)
    half = (bits >> 7 << 15 | (bits & 0x7F) << 7).to(tl.float16, bitcast=True)
    return tl.where(bits & 0x7F == 0x7F, float("nan"), half.to(tl.float32) * 256.0)


@triton.jit
def _shift_left(a: tl.tensor, count: tl.tensor) -> tl.tensor:
    return tl.where((count >= 0) & (count < 64), a << (count & 63), 0)


@triton.jit
def _shift_right(a: tl.tensor, count: tl.tensor) -> tl.tensor:
    return a >> tl.where((count >= 0) & (count < 64), count, 63)


@triton.jit
def _reordered(bits: tl.tensor) -> tl.tensor:
    """Negative floats order backwards as integers."""
    return tl.where(bits < 0, bits ^ 0x7FFFFFFF, bits)


@triton.jit
def _to_key(x: tl.tensor) -> tl.tensor:
    bits = tl.where(x == 0, 0, x.to(tl.int32, bitcast=True))
    return tl.where(x == x, _reordered(bits), 0x7FFFFFFF).to(tl.int64)


@triton.jit
def _from_key(key: tl.tensor) -> tl.tensor:
    return _reordered(key).to(tl.float32, bitcast=True)


@triton.jit
def _taken(x: tl.tensor, places: tl.tensor, AXIS: tl.constexpr) -> tl.tensor:
    """The elements at these places along one axis. Places wrap around."""
    return tl.gather(x, tl.broadcast_to(places.to(tl.int32) & x.shape[AXIS] - 1, x.shape), AXIS)


@triton.jit
def _any(holds: tl.tensor) -> tl.tensor:
    return tl.max(tl.ravel(tl.where(holds, 1, 0) + tl.zeros([1], tl.int32))) > 0


@triton.jit
def _float_difference(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    """Of two indices. Small ones convert exactly, and each need convert only along its own axis."""
    if a.dtype == tl.int32 and b.dtype == tl.int32:
        return a.to(tl.float32) - b.to(tl.float32)
    else:
        return (a - b).to(tl.float32)


@triton.jit
def _rounded(product: tl.tensor) -> tl.tensor:
    """Keeps a product from fusing with a subtraction, which would then miss its own maximum."""
    return product + 0.0


@triton.jit
def _maximum(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return tl.maximum(a, b, propagate_nan=tl.PropagateNan.ALL)


@triton.jit
def _minimum(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return tl.minimum(a, b, propagate_nan=tl.PropagateNan.ALL)


@triton.jit
def _max(x: tl.tensor, axis: tl.constexpr) -> tl.tensor:
    """Unlike tl.max, it lets a NaN win."""
    if _INTERPRETED:
        return tl.where(tl.sum(tl.where(x == x, 0, 1), axis) > 0, float("nan"), tl.max(x, axis))
    else:
        return tl.reduce(x, axis, _maximum)


@triton.jit
def _min(x: tl.tensor, axis: tl.constexpr) -> tl.tensor:
    if _INTERPRETED:
        return tl.where(tl.sum(tl.where(x == x, 0, 1), axis) > 0, float("nan"), tl.min(x, axis))
    else:
        return tl.reduce(x, axis, _minimum)


@triton.jit
def _add_carrying(total: tl.tensor, carry: tl.tensor, part: tl.tensor) -> tl.tuple:
    """A compensated sum. The carry is what rounding lost, as a fraction of the total."""
    part += tl.where(carry == 0, 0.0, carry * total)
    result = total + part
    lost = (total - result + part) / result
    return result, tl.where(tl.abs(lost) < 1e-6, lost, 0.0)


@triton.jit
def _floor_div(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    """It rounds down, and a division by zero gives zero."""
    safe = tl.where((b == 0) | (b == -1), 1, b)
    wraps = (a % safe != 0) & ((a < 0) != (safe < 0))
    return tl.where(safe == b, a // safe - tl.where(wraps, 1, 0), a * b)


@triton.jit
def _mod(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    safe = tl.where((b == 0) | (b == -1), 1, b)
    rest = a % safe
    return tl.where((rest != 0) & ((rest < 0) != (safe < 0)), rest + safe, rest)


@triton.jit
def _remainder(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    if _INTERPRETED:
        return a % b
    else:
        return libdevice.fmod(a, b)


@triton.jit
def _float_mod(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    rest = _remainder(a, b)
    rest = tl.abs(tl.where((rest != 0) & ((rest < 0) != (b < 0)), rest + b, rest))
    return tl.where(b < 0, rest * -1.0, rest)


@triton.jit
def _float_floor_div(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    rest = _remainder(a, b)
    whole = tl.floor((a - rest).to(tl.float64) / b + 0.5)
    whole -= tl.where((rest != 0) & ((rest < 0) != (b < 0)), 1.0, 0.0)
    return tl.where(b == 0, a / b, tl.where(whole == 0, a / b * 0.0, whole.to(rest.dtype)))


@triton.jit
def _pow(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    if _INTERPRETED:
        a, b = tl.broadcast(a, b)
        size = tl.exp(tl.log(tl.abs(a.to(tl.float64))) * b).to(a.dtype)
        size = tl.where((b == 0) | ((tl.abs(a) == 1) & ((a == 1) | (b == b))), 1.0, size)
        is_negative = (a < 0) | (1 / a < 0)
        has_root = (b == tl.floor(b)) | (a >= 0) | (a == float("-inf"))
        signed = tl.where(is_negative & (tl.abs(b % 2) == 1), size * -1.0, size)
        return tl.where(has_root, signed, float("nan"))
    else:
        return libdevice.pow(a, b)


@triton.jit
def _exp(x: tl.tensor) -> tl.tensor:
    """tl.exp rounds its exponent first, and so loses as many digits as that has."""
    return tl.exp(x) if _INTERPRETED else libdevice.exp(x)


@triton.jit
def _shifted_exp2(x: tl.tensor, factor: tl.tensor, shift: tl.tensor) -> tl.tensor:
    """exp2(x * factor - shift * log2(e)), in one multiply-add for each element.

    The product is exact and the shift is rounded, so a huge shift would miss its own maximum and
    overflow. Past 2^21 both are therefore scaled down, which hides no more than rounding has.
    """
    size = tl.abs(shift).to(tl.uint32, bitcast=True)
    weight = tl.minimum(0x89800000 - size, 0x3F800000).to(tl.float32, bitcast=True)
    return tl.exp2(tl.fma(x, factor * weight, shift * weight * -1.4426950408889634))


@triton.jit
def _log10(x: tl.tensor) -> tl.tensor:
    if _INTERPRETED:
        return (tl.log(x.to(tl.float64)) / 2.302585092994046).to(x.dtype)
    else:
        return libdevice.log10(x)


@triton.jit
def _tanh(x: tl.tensor) -> tl.tensor:
    if _INTERPRETED:
        wide = x.to(tl.float64)
        return tl.where(tl.abs(x) < 1e-5, x, (1 - 2 / (tl.exp(2 * wide) + 1)).to(x.dtype))
    else:
        return libdevice.tanh(x)


@triton.jit
def _short_tanh(x: tl.tensor, ON_NVIDIA: tl.constexpr) -> tl.tensor:
    """Good to 11 bits, so only for results of 16."""
    if ON_NVIDIA:
        return tl.inline_asm_elementwise("tanh.approx.f32 $0, $1;", "=f,f", [x], x.dtype, True, 1)
    else:
        return _tanh(x)


@triton.jit
def _mixed(word: tl.tensor) -> tl.tensor:
    word = (word ^ word >> 16) * 0x85EBCA6B
    word = (word ^ word >> 13) * 0xC2B2AE35
    return word ^ word >> 16


@triton.jit
def _hash(seed: tl.tensor, counter: tl.tensor) -> tl.tensor:
    key = _mixed(seed.to(tl.uint32) + 1)
    other = _mixed(key + (seed >> 32).to(tl.uint32)) + (counter >> 32).to(tl.uint32)
    return (_mixed(_mixed(counter.to(tl.uint32) ^ key) + other) >> 8).to(tl.int64)


@triton.jit
def _check_index(holds: tl.tensor, MESSAGE: tl.constexpr) -> None:
    if _INTERPRETED:
        if _any(tl.where(holds, False, True)):
            raise IndexError(MESSAGE)
    else:
        tl.device_assert(holds, MESSAGE)
