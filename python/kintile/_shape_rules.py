"""The ready calls' shape rules, which ops/shape_rules.h explains. A size may be a symbol."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from kintile import _core


@dataclass(frozen=True)
class Argument:
    dims: str
    leading: Literal["own", "none", "exact", "stretched"]
    optional_axis: int | None
    """Which of its core axes it lacks, if it is one axis short."""

    def is_short(self, shape: Sequence[Any]) -> bool:
        return self.optional_axis is not None and len(shape) + 1 == len(self.dims)


@dataclass(frozen=True)
class Rule:
    arguments: tuple[Argument, ...]
    result: str
    optional: str
    refusal: str

    def size_of(self, dim: str, shapes: Sequence[Sequence[Any]]) -> Any:
        """From the arguments' shapes, once their missing axes have been added."""
        at = min([at for at, argument in enumerate(self.arguments) if dim in argument.dims])
        dims = self.arguments[at].dims
        return shapes[at][dims.index(dim) - len(dims)]

    def lacks(self, dim: str, shapes: Sequence[Sequence[Any]]) -> bool:
        """True if no argument has the dim, though it is in their rules."""
        return dim in self.optional and all(
            [
                argument.is_short(shape)
                for argument, shape in zip(self.arguments, shapes, strict=False)
                if dim in argument.dims and argument.leading != "stretched"
            ]
        )


RULES = {
    name: Rule(tuple(Argument(*argument) for argument in arguments), result, optional, refusal)
    for name, arguments, result, optional, refusal in _core.shape_rules()
}
