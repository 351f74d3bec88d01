"""How a function is called: what every front end traces, and what a graph keeps of it."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from kintile import _core
from kintile._graphs import trees

# A larger constant is a weight, which a saved graph leaves out.
MOST_CONSTANT_ELEMENTS = 4096


def arguments_tree(args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    return {f"arg{at}": value for at, value in enumerate(args)} | dict(kwargs)


def fixed_text(value: Any) -> str:
    """An address would differ from process to process."""
    return type(value).__name__ if " at 0x" in repr(value) else repr(value)


@dataclass
class Convention:
    results: Any = None
    """Their nesting, with a Slot for each array. None is one array, or a tuple of several."""
    fixed: dict[str, str] | None = None
    """The arguments that are no arrays, by path. None if the inputs have no paths."""
    writes: list[str] = field(default_factory=list)
    """The inputs and weights that the function changes, whose values are the last results."""

    def text(self) -> str:
        nested = trees.to_json(self.results)
        return json.dumps({"results": nested, "fixed": self.fixed, "writes": self.writes})

    @staticmethod
    def read(graph: _core.Graph) -> "Convention":
        match json.loads(graph.convention):
            case None:
                return Convention()
            case {"results": nested, "fixed": dict(fixed), "writes": list(writes)}:
                results = trees.from_json(nested)
                leaves = trees.leaves_of([results]).values()
                places = sorted(leaf.index for leaf in leaves if isinstance(leaf, trees.Slot))
                names = {name for name, _, _ in graph.inputs + graph.weights}
                if places == [*range(graph.result_count - len(writes))] and names >= {*writes}:
                    return Convention(results, fixed, writes)
        raise ValueError("it does not match the graph's arguments and results")


class FlatFunction:
    """A function as one from a list of arrays to a list of arrays."""

    def __init__(
        self, function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> None:
        self.function, self.positional = function, len(args)
        owner = getattr(function, "__self__", function)
        self.name = str(getattr(owner, "__name__", type(owner).__name__)).strip("<>_") or "graph"
        tree = arguments_tree(args, kwargs)
        self.template, self.examples = trees.with_slots(tree)
        leaves = trees.leaves_of(tree)
        self.paths = [path for path, leaf in leaves.items() if trees.is_array(leaf)]
        fixed = {path: fixed_text(x) for path, x in leaves.items() if not trees.is_array(x)}
        self.convention = Convention(fixed=fixed)

    def __call__(self, *arrays: Any) -> list[Any]:
        kwargs = trees.filled(self.template, arrays)
        args = [kwargs.pop(f"arg{at}") for at in range(self.positional)]
        self.convention.results, results = trees.with_slots(self.function(*args, **kwargs))
        return results
