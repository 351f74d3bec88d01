"""A ready call's shape rule, applied as views that autograd and Dynamo can follow.

Only shapes are read, so the tensors may be on any device.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from kintile import _core
from kintile._shape_rules import RULES, Argument


def batch_of(name: str, operands: list[tuple[Argument, Tensor]], is_eager: bool) -> Any:
    """What the tensors' axes before their core axes broadcast to; None, for no tensors."""
    shapes = [x.shape[: -len(argument.dims)] for argument, x in operands]
    if len(shapes) < 2 or not any([len(shape) for shape in shapes]):
        return shapes[0] if shapes else None
    if is_eager and shapes.count(shapes[0]) == len(shapes):
        return shapes[0]
    try:
        return torch.broadcast_shapes(*shapes)
    except RuntimeError as error:
        listed = " and ".join([str(list(x.shape)) for _, x in operands])
        raise ValueError(f"{name}: the leading axes of {listed} do not broadcast") from error


def refusal(name: str, given: Sequence[Any]) -> ValueError:
    shapes = [list(x.shape) for x in given if isinstance(x, Tensor)]
    return ValueError(f"{name}: {RULES[name].refusal.format(*shapes)}")


class Views:
    """`inputs` are the kernel's: the batch is broadcast, and merged into each one's first axis."""

    def __init__(self, name: str, *given: Any) -> None:
        """None stands for an argument that is left out."""
        rule = RULES[name]
        self.is_eager = (
            not torch.compiler.is_dynamo_compiling() and _core.obstacle_of(given) != "transform"
        )
        """Sizes are then numbers, so a view that would change nothing can be left out."""
        self.kept: list[bool] | None = None
        """Which core axes the result has, where some argument is one axis short."""
        whole = []
        for argument, x in zip(rule.arguments, given, strict=True):
            if x is None:
                continue
            if argument.optional_axis is not None and argument.is_short(x.shape):
                shapes = [y.shape for y in given if y is not None]
                self.kept = [not rule.lacks(dim, shapes) for dim in rule.result]
                x = x.unsqueeze(argument.optional_axis)
            if argument.leading == "own" and x.dim() < len(argument.dims):
                raise refusal(name, given)
            whole.append((argument, x))

        operands = [(argument, x) for argument, x in whole if argument.leading == "own"]
        self.batch = batch_of(name, operands, self.is_eager)
        self.inputs: list[Any] = []
        for argument, x in whole:
            if argument.leading == "exact" and x.shape != self.batch:
                raise refusal(name, given)
            if argument.leading == "stretched":
                core = [rule.size_of(dim, [y.shape for _, y in whole]) for dim in argument.dims]
                x = x.expand(*self.batch, *core).reshape(math.prod(self.batch), *core)
            elif argument.leading != "none":
                core = x.shape[x.dim() - len(argument.dims) :]
                if len(operands) > 1 and not self._has_shape(x, *self.batch, *core):
                    x = x.expand(*self.batch, *core)
                x = self._reshaped(x, math.prod(self.batch), *core)
            self.inputs.append(x)

    def _has_shape(self, x: Tensor, *shape: Any) -> bool:
        return self.is_eager and x.shape == shape

    def _reshaped(self, x: Tensor, *shape: Any) -> Tensor:
        return x if self._has_shape(x, *shape) else x.reshape(shape)

    def result(self, output: Tensor) -> Tensor:
        """The call's result, from the kernel's output."""
        if self.batch is None and self.kept is None:
            return output
        batch, core = ((), output.shape) if self.batch is None else (self.batch, output.shape[1:])
        sizes = [size for axis, size in enumerate(core) if self.kept is None or self.kept[axis]]
        return self._reshaped(output, *batch, *sizes)
