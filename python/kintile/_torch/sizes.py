"""Sizes that may be symbols, and indices that are linear in a kernel's loop variables."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import sympy
import torch
from torch.utils._sympy.printers import PythonPrinter

# An int, or a SymPy expression of positive integers.
Size = Any
Symbols = dict[str, Any]


def plain(value: Any) -> Size:
    """From a number, a symbolic number of PyTorch's, or a node that gives one."""
    if isinstance(value, torch.fx.Node):
        value = value.meta["val"]
    if isinstance(value, torch.SymInt | torch.SymFloat | torch.SymBool):
        value = value.node.expr
    return int(value) if isinstance(value, sympy.Integer) else value


def extent(size: Any) -> Size:
    """An axis of size 1 broadcasts, so a formula that came to 1, or to 0, is guarded to stay so."""
    if isinstance(size, torch.SymInt) and size.node.hint in (0, 1):
        return int(size)
    return plain(size)


def same(a: Size, b: Size) -> bool:
    return bool(a == b or (not isinstance(a - b, int) and sympy.expand(a - b) == 0))


def at_least(a: Size, b: Size) -> bool:
    """False unless it is sure."""
    return a >= b if isinstance(a - b, int) else bool(sympy.expand(a - b).is_nonnegative)


def typical(size: Size) -> int:
    """Orders strides as their real values mostly would. No result may depend on it."""
    if isinstance(size, int):
        return size
    return int(size.subs(dict.fromkeys(size.free_symbols, 1009)))


def whole_quotient(a: Size, b: Size) -> Size | None:
    if isinstance(a, int) and isinstance(b, int):
        return a // b if a % b == 0 else None
    quotient = sympy.cancel(sympy.sympify(a) / b)
    return plain(quotient) if quotient.is_integer else None


def evaluator(value: Any) -> Callable[[Symbols], Any]:
    """For a size, or for nested tuples and lists of them."""
    is_constant = True

    def source(part: Any) -> str:
        nonlocal is_constant
        if isinstance(part, tuple | list):
            return "(" + "".join(source(item) + "," for item in part) + ")"
        is_constant &= not isinstance(part, sympy.Basic)
        return str(PythonPrinter().doprint(part)) if isinstance(part, sympy.Basic) else repr(part)

    code = compile(source(value), "<sizes>", "eval")
    names = {"math": math, "torch": torch}
    if is_constant:
        result = eval(code, names)
        return lambda _: result
    return lambda symbols: eval(code, names, symbols)


@dataclass(frozen=True)
class Form:
    """A constant, plus a multiple of each of some variables."""

    terms: tuple[tuple[int, Size], ...] = ()
    constant: Size = 0

    def factor(self, var: int) -> Size:
        return dict(self.terms).get(var, 0)

    def __add__(self, other: "Form | Size") -> "Form":
        return linear([(self, 1), (other if isinstance(other, Form) else Form((), other), 1)])

    def __mul__(self, scale: Size) -> "Form":
        return linear([(self, scale)])


def linear(parts: Iterable[tuple[Form, Size]]) -> Form:
    factors: dict[int, Size] = {}
    constant = 0
    for form, scale in parts:
        constant += form.constant * scale
        for var, factor in form.terms:
            factors[var] = factors.get(var, 0) + factor * scale
    terms = tuple((var, plain(factors[var])) for var in sorted(factors) if factors[var] != 0)
    return Form(terms, plain(constant))


def vars_of(index: Sequence[Form]) -> list[int]:
    return sorted({var for form in index for var, _ in form.terms})


def storage_length(shape: Sequence[int], strides: Sequence[int]) -> int:
    """How many elements a strided tensor spans, with its gaps."""
    last = sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    return last + 1 if all(shape) else 0


@dataclass(frozen=True)
class Layout:
    shape: tuple[Size, ...]
    strides: tuple[Size, ...]
    offset: Size
    dtype: torch.dtype

    @staticmethod
    def of(tensor: torch.Tensor) -> "Layout":
        shape, strides = tuple(map(extent, tensor.shape)), tuple(map(plain, tensor.stride()))
        return Layout(shape, strides, plain(tensor.storage_offset()), tensor.dtype)

    def is_compact(self) -> bool:
        """True if it is sure to fill the start of its storage, with no gap or overlap."""
        axes = [axis for axis in zip(self.shape, self.strides, strict=True) if axis[0] != 1]
        filled = 1
        for size, stride in sorted(axes, key=lambda axis: typical(axis[1])):
            if not same(stride, filled):
                return 0 in self.shape
            filled *= size
        return bool(self.offset == 0)

    def place_of(self, index: Sequence[Form]) -> Form:
        return linear(zip(index, self.strides, strict=True)) + Form((), self.offset)

    def index_of(self, place: Form, extents: Sequence[Size]) -> list[Form] | None:
        """The inverse, if it is linear. `extents` are by variable."""
        axes = [axis for axis, size in enumerate(self.shape) if size != 1]
        axes.sort(key=lambda axis: -typical(self.strides[axis]))
        index = [Form()] * len(self.shape)
        rest = place.constant - self.offset
        for axis in axes:
            stride = self.strides[axis]
            if stride == 0:
                return None
            both_known = isinstance(rest, int) and isinstance(stride, int)
            steps = rest // stride if both_known else whole_quotient(rest, stride) or 0
            index[axis] += steps
            rest -= steps * stride
        for var, factor in place.terms:
            for axis in axes:
                if (steps := whole_quotient(factor, self.strides[axis])) is not None:
                    index[axis] += Form(((var, steps),))
                    break
            else:
                return None
        for form, size in zip(index, self.shape, strict=True):
            last = form.constant + sum(factor * (extents[var] - 1) for var, factor in form.terms)
            if not at_least(form.constant, 0) or not at_least(size - 1, last):
                return None
        return index if same(rest, 0) else None
