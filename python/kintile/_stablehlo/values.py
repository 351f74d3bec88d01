"""StableHLO's tensors as views of a graph's buffers, and the steps that make new ones."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kintile import _core as kt

Shape = tuple[int, ...]

# How each of MLIR's types is stored. Kintile lacks the last three, and keeps them in wider ones.
STORED_TYPES = {
    "f32": "f32",
    "bf16": "bf16",
    "f16": "f16",
    "f8E4M3FN": "f8e4m3",
    "f8E5M2": "f8e5m2",
    "i1": "bool",
    "i8": "int8",
    "ui8": "uint8",
    "i32": "int32",
    "i64": "int64",
    "i16": "int32",
    "ui16": "int32",
    "ui32": "int64",
}
WIDENED_TYPES = "i16", "ui16", "ui32"


def is_float(kind: str) -> bool:
    return "f" in kind


def bits_of(kind: str) -> int:
    """Of an integer type."""
    return int(kind.lstrip("ui"))


def limits_of(kind: str) -> tuple[Any, Any]:
    if is_float(kind):
        return -math.inf, math.inf
    if kind == "i1":
        return False, True
    low = 0 if kind.startswith("u") else -(2 ** (bits_of(kind) - 1))
    return low, low + 2 ** bits_of(kind) - 1


def as_type(value: Any, kind: str) -> kt.Expr:
    """Rounds a float, and wraps an integer."""
    if kind in WIDENED_TYPES:
        low, high = limits_of(kind)
        value = ((kt.cast(value, "int64") - low) & (high - low)) + low
    return kt.cast(value, STORED_TYPES[kind])


def row_major(shape: Sequence[int]) -> Shape:
    return tuple(math.prod(max(size, 1) for size in shape[at + 1 :]) for at in range(len(shape)))


@dataclass(frozen=True)
class Value:
    kind: str
    shape: Shape
    strides: Shape
    buffer: int | None = None
    offset: int = 0
    number: Any = None
    """Of a tensor without a buffer, whose elements are all this."""
    patches: tuple[tuple[Shape, "Value"], ...] = ()
    """Writes into it that have not been made yet, each with its start. See `Steps.real`."""

    @staticmethod
    def filled(kind: str, number: Any, shape: Sequence[int] = ()) -> "Value":
        return Value(kind, tuple(shape), (0,) * len(shape), number=number)

    def viewed(self, shape: Sequence[int], strides: Sequence[int], shift: int = 0) -> "Value":
        return replace(self, shape=tuple(shape), strides=tuple(strides), offset=self.offset + shift)

    def transposed(self, order: Sequence[int]) -> "Value":
        return self.viewed([self.shape[at] for at in order], [self.strides[at] for at in order])

    def broadcast(self, shape: Sequence[int], axes: Sequence[int] | None = None) -> "Value":
        """`axes` says where its own go; by default they are the last."""
        strides = [0] * len(shape)
        axes = range(len(shape) - len(self.shape), len(shape)) if axes is None else axes
        for axis, size, stride in zip(axes, self.shape, self.strides, strict=True):
            strides[axis] = stride if size > 1 else 0
        return self.viewed(shape, strides)

    def part(self, starts: Sequence[int], shape: Sequence[int], steps: Any = None) -> "Value":
        shift = sum(start * stride for start, stride in zip(starts, self.strides, strict=True))
        pairs = zip(self.strides, steps or [1] * len(shape), strict=True)
        return self.viewed(shape, [stride * step for stride, step in pairs], shift)

    def along(self, axis: int, start: int, size: int) -> "Value":
        shape = (*self.shape[:axis], size, *self.shape[axis + 1 :])
        return self.viewed(shape, self.strides, start * self.strides[axis])

    def at(self, axis: int, index: int) -> "Value":
        others = [other for other in range(len(self.shape)) if other != axis]
        return self.along(axis, index, 1).transposed(others)

    def reversed(self, axes: Sequence[int]) -> "Value":
        sides = list(enumerate(self.shape))
        starts = [size - 1 if axis in axes else 0 for axis, size in sides]
        return self.part(starts, self.shape, [-1 if axis in axes else 1 for axis, _ in sides])

    def reshaped(self, shape: Sequence[int]) -> "Value | None":
        """None if no strides give that shape."""
        if math.prod(shape) == 0:
            return self.viewed(shape, [0] * len(shape))
        runs: list[list[int]] = []  # Of neighbouring axes that step evenly: the length and stride.
        for size, stride in zip(self.shape[::-1], self.strides[::-1], strict=True):
            if runs and size > 1 and stride == runs[-1][0] * runs[-1][1]:
                runs[-1][0] *= size
            elif size > 1:
                runs.append([size, stride])
        strides = []
        for size in shape[::-1]:
            strides.append(runs[0][1] if size > 1 else 0)
            if size > 1 and runs[0][0] % size:
                return None
            if size > 1:
                left = runs[0][0] // size
                runs[:1] = [[left, runs[0][1] * size]] if left > 1 else []
        return self.viewed(shape, strides[::-1])

    def view(self) -> tuple[int | None, int, Shape, Shape]:
        return self.buffer, self.offset, self.shape, self.strides


class Formula:
    """One step's algorithm, as it is written."""

    def __init__(self, steps: "Steps", name: str) -> None:
        self.steps, self.name = steps, name
        self.inputs: list[tuple[kt.Input, Value]] = []
        self.dim_count = 0

    def dims(self, shape: Sequence[int]) -> list[kt.Dim]:
        first, self.dim_count = self.dim_count, self.dim_count + len(shape)
        return [kt.Dim(f"d{first + at}", size=size) for at, size in enumerate(shape)]

    def _input(self, value: Value, dims: Sequence[kt.Dim]) -> kt.Input:
        source = kt.Input(f"x{len(self.inputs)}", *dims, dtype=STORED_TYPES[value.kind])
        self.inputs.append((source, value))
        return source

    def read(self, value: Value, dims: Sequence[kt.Dim]) -> kt.Expr:
        """At one dim for each axis."""
        if value.buffer is None:
            return kt.constant(value.number)
        return self._input(value, dims)[tuple(dims)]

    def look_up(self, value: Value, indices: Sequence[Any]) -> kt.Expr:
        """At any indices. The axes go in the order of memory, as a schedule expects of an input."""
        if value.buffer is None:
            return kt.constant(value.number)
        order = sorted(range(len(indices)), key=lambda axis: -abs(value.strides[axis]))
        value = value.transposed(order)
        return self._input(value, self.dims(value.shape))[tuple(indices[axis] for axis in order)]

    def results(
        self, dims: Sequence[kt.Dim], bodies: Sequence[Any], targets: Sequence[Value]
    ) -> None:
        funcs = [kt.Func(f"result{at}") for at in range(len(targets))]
        for func, body, target in zip(funcs, bodies, targets, strict=True):
            func[tuple(dims)] = as_type(body, target.kind)
        algorithm = kt.Algorithm(self.name, [source for source, _ in self.inputs], funcs)
        views = [value.view() for _, value in self.inputs]
        self.steps.builder.kernel(algorithm, views, [target.view() for target in targets], {})

    def result(self, dims: Sequence[kt.Dim], body: Any, kind: str, shape: Sequence[int]) -> Value:
        if math.prod(shape) == 0:
            return Value.filled(kind, limits_of(kind)[0], shape)
        target = self.steps.new(kind, shape)
        self.results(dims, [body], [target])
        return target


class Steps:
    """Adds steps to one graph."""

    def __init__(self, name: str) -> None:
        self.builder = kt.GraphBuilder(name)
        self.count = 0

    def new(self, kind: str, shape: Sequence[int]) -> Value:
        self.count += 1
        buffer = self.builder.computed(f"t{self.count}", STORED_TYPES[kind], shape)
        return Value(kind, tuple(shape), row_major(shape), buffer)

    def map(self, name: str, rule: Callable[..., Any], kind: str, *operands: Value) -> Value:
        """Element by element. Nothing is repeated along an axis in which no operand varies."""
        whole = max((operand.shape for operand in operands), key=len)
        spread = [operand.broadcast(whole) for operand in operands]
        if all(operand.buffer is None for operand in operands):
            return Value.filled(kind, folded(rule, kind, operands), whole)
        shape = [
            size if any(operand.strides[axis] for operand in spread) else min(size, 1)
            for axis, size in enumerate(whole)
        ]
        formula = Formula(self, name)
        dims = formula.dims(shape)
        reads = [formula.read(operand.viewed(shape, operand.strides), dims) for operand in spread]
        return formula.result(dims, rule(*reads), kind, shape).broadcast(whole)

    def iota(self, kind: str, shape: Sequence[int], axis: int) -> Value:
        formula = Formula(self, "iota")
        dims = formula.dims([shape[axis]])
        return formula.result(dims, dims[0], kind, [shape[axis]]).broadcast(shape, [axis])

    def write(self, source: Value, target: Value) -> Value:
        if math.prod(target.shape) > 0:
            formula = Formula(self, "copy")
            dims = formula.dims(target.shape)
            formula.results(dims, [formula.read(source.broadcast(target.shape), dims)], [target])
        return target

    def stored(self, value: Value) -> Value:
        """With a buffer."""
        value = self.real(value)
        if value.buffer is not None:
            return value
        return self.write(value.viewed((), ()), self.new(value.kind, ())).broadcast(value.shape)

    def reshape(self, value: Value, shape: Sequence[int]) -> Value:
        if view := value.reshaped(shape):
            return view
        return self.write(value, self.new(value.kind, value.shape)).viewed(shape, row_major(shape))

    def real(self, value: Value) -> Value:
        """Makes the writes that were put off. So a loop that stacks results copies each once."""
        if not value.patches:
            return value
        target = self.new(value.kind, value.shape)
        rows = {start for start, patch in value.patches if patch.shape == (1, *value.shape[1:])}
        if len(rows) < value.shape[0]:
            self.write(replace(value, patches=()), target)
        for start, patch in value.patches:
            self.write(patch, target.part(start, patch.shape))
        return target


def folded(rule: Callable[..., Any], kind: str, operands: Sequence[Value]) -> Any:
    """Constants stay numbers, so that a loop's counter is known at each trip."""
    result = kt.Func("result")
    result[()] = as_type(rule(*[kt.constant(operand.number) for operand in operands]), kind)
    return np.asarray(kt.reference(kt.Algorithm("constant", [], [result]))()).item()
