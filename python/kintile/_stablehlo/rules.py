"""The table of rules, and the operation that a rule is given."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxlib.mlir import ir

from kintile._stablehlo.values import STORED_TYPES, Formula, Shape, Steps, Value


def type_of(mlir_type: Any, place: str) -> tuple[str, Shape]:
    """`place` names what has the type."""
    if not isinstance(mlir_type, ir.RankedTensorType) or not mlir_type.has_static_shape:
        raise NotImplementedError(f"{place} has the type {mlir_type}; only static tensors are read")
    if (kind := str(mlir_type.element_type)) not in STORED_TYPES:
        raise NotImplementedError(f"{place} has elements of {kind}, which Kintile lacks")
    return kind, tuple(mlir_type.shape)


@dataclass
class Site:
    op: Any
    steps: Steps
    operands: list[Value]
    run_region: Callable[[Any, Sequence[Value]], list[Value]]
    """A region for scalars runs on whole tensors too, element by element."""

    @property
    def name(self) -> str:
        return str(self.op.name)

    @property
    def kind(self) -> str:
        return type_of(self.op.results[0].type, self.name)[0]

    @property
    def shape(self) -> Shape:
        return type_of(self.op.results[0].type, self.name)[1]

    def formula(self) -> Formula:
        return Formula(self.steps, self.name.partition(".")[2])

    def has(self, key: str) -> bool:
        return key in self.op.attributes

    def value(self, key: str) -> Any:
        return self.op.attributes[key].value

    def integers(self, key: str, default: Sequence[int] = ()) -> list[int]:
        return [int(number) for number in self.op.attributes[key]] if self.has(key) else [*default]

    def padding(self, rank: int) -> list[tuple[int, int]]:
        pairs = np.reshape(self.integers("padding", [0] * 2 * rank), (rank, 2))
        return [(int(low), int(high)) for low, high in pairs]

    def combiner(self, region: int = 0) -> Any:
        """The region's operation, if all that it does is to apply one to its two arguments."""
        block = self.op.regions[region].blocks[0]
        ops = [view.operation for view in block.operations]
        is_simple = (
            len(ops) == len(block.arguments) == 2
            and set(ops[0].operands) == set(block.arguments)
            and list(ops[1].operands) == list(ops[0].results)
        )
        return ops[0] if is_simple else None

    def refusal(self, reason: str) -> NotImplementedError:
        return NotImplementedError(f"{self.name} is not supported {reason}")


Rule = Callable[[Site], Value | Sequence[Value]]
RULES: dict[str, Rule] = {}


def full_name(name: str) -> str:
    return name if "." in name else f"stablehlo.{name}"


def rule(names: str) -> Callable[[Rule], Rule]:
    def register(translate: Rule) -> Rule:
        RULES.update(dict.fromkeys(map(full_name, names.split()), translate))
        return translate

    return register
