"""The table of rules: what each ATen operation is, as a formula for one element."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch.fx import Node

from kintile import _core as kt
from kintile._torch.builder import Builder, Index, Value
from kintile._torch.signature import TYPE_NAMES

aten = torch.ops.aten

# A "product" needs its operands stored, and an "access" its first one. A "scan" is stored.
Kind = Literal["pointwise", "reduction", "product", "access", "scan", "random"]


@dataclass(frozen=True)
class Site:
    """The element that a rule is asked for."""

    builder: Builder
    node: Node
    index: Index

    def __call__(self, operand: Any) -> Value:
        return self.builder.broadcast(operand, self.index)

    def as_type(self, operand: Any, dtype: torch.dtype | None = None) -> Value:
        """Rounded or wrapped to the result's type, as PyTorch does before it computes."""
        dtype = dtype or self.dtype
        value = self(operand)
        return value if dtype_of(operand) == dtype else kt.cast(value, TYPE_NAMES[dtype])

    @property
    def dtype(self) -> torch.dtype:
        return self.builder.fusion.layout(self.node).dtype


class TooSlow(str):
    """An objection to a rule that would give the right result, but slowly."""


@dataclass(frozen=True)
class Rule:
    kind: Kind
    formula: Callable[..., Value]
    objection: Callable[..., str | None] = lambda *_, **__: None
    """From the operation's arguments, why the rule does not apply to them."""

    def apply(self, builder: Builder, node: Node, index: Index) -> Value:
        return self.formula(Site(builder, node, index), *node.args, **node.kwargs)


RULES: dict[Any, Rule] = {}


def rule(
    kind: Kind, names: str, objection: Callable[..., str | None] = lambda *_, **__: None
) -> Callable[[Callable[..., Value]], Callable[..., Value]]:
    """Each name is an operation with all its overloads, or one overload such as "any.dim"."""

    def register(formula: Callable[..., Value]) -> Callable[..., Value]:
        for name in names.split():
            packet, _, overload = name.partition(".")
            target = getattr(aten, packet)
            RULES[getattr(target, overload) if overload else target] = Rule(
                kind, formula, objection
            )
        return formula

    return register


def rule_for(target: Any) -> Rule | None:
    return RULES.get(target) or RULES.get(getattr(target, "overloadpacket", None))


def dtype_of(value: Any) -> torch.dtype | None:
    return getattr(value.meta.get("val"), "dtype", None) if isinstance(value, Node) else None


CHECK_CONSTANTS = """
    full full_like new_full fill masked_fill index_fill scatter constant_pad_nd clamp clamp_min
    clamp_max hardtanh
"""


def overflows(op: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
    """True if the operation checks that its constants fit its tensor's type, and one does not."""
    if op.__name__.partition(".")[0] not in CHECK_CONSTANTS.split():
        return False
    dtype = kwargs.get("dtype") or getattr(args[0], "dtype", torch.float32)
    if dtype == torch.bool or dtype not in TYPE_NAMES:
        return False
    limits = torch.finfo(dtype) if dtype.is_floating_point else torch.iinfo(dtype)
    return any(
        isinstance(value, int | float)
        and math.isfinite(value)
        and not limits.min <= value <= limits.max
        for value in args
    )
