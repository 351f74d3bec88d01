"""Graphs, and their compiled form."""

import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from kintile import _core
from kintile._graphs import trees
from kintile._graphs.calls import Convention, arguments_tree, fixed_text

if TYPE_CHECKING:
    from kintile._core import _Machine


def framework_of(value: Any) -> str | None:
    for name, kind in ("torch", "Tensor"), ("jax", "Array"), ("tensorflow", "Tensor"):
        if name in sys.modules and isinstance(value, getattr(sys.modules[name], kind, ())):
            return name
    return None


def need_jax(purpose: str) -> None:
    try:
        import jax  # noqa: F401
    except ImportError as error:
        raise ImportError(f"{purpose} needs JAX; install kintile[jax]") from error


class Graph:
    """A model as steps, without its weights. `capture` makes one."""

    def __init__(
        self, native: _core.Graph, convention: Convention, weights: Mapping[str, Any]
    ) -> None:
        self._native, self._convention = native, convention
        self.weights = dict(weights)
        """By name. They are the model's own arrays, and not copies."""

    @property
    def name(self) -> str:
        return self._native.name

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes JSON, which leaves out the weights."""
        self._native.save(path)

    @staticmethod
    def load(path: str | os.PathLike[str], weights: Mapping[str, Any] | None = None) -> "Graph":
        """Reads what `save` wrote; or StableHLO, as text or bytecode, which needs JAX."""
        if not is_json(Path(path)):
            need_jax(f"{path} is not JSON, and reading it as StableHLO")
            from kintile._stablehlo.modules import read_file

            native, constants = read_file(Path(path))
            return Graph(native, Convention(), {**constants, **(weights or {})})
        native = _core.Graph.load(path)
        try:
            convention = Convention.read(native)
        except (TypeError, ValueError) as error:
            raise ValueError(f"{path}: 'convention' is damaged: {error}") from None
        return Graph(native, convention, weights or {})

    def __repr__(self) -> str:
        return repr(self._native)


def is_json(path: Path) -> bool:
    """A file that cannot be read counts, so that the core's loader says why."""
    if path.suffix.lower() == ".json" or not path.is_file():
        return True
    with path.open("rb") as file:
        return file.read(4096).removeprefix(b"\xef\xbb\xbf").lstrip().startswith(b"{")


def run_in_pytorch(name: str, arguments: str, inputs: list[Any], outputs: list[Any]) -> None:
    try:
        from kintile._torch.opaque import run
    except ImportError as error:
        raise ImportError(f"the graph calls {name}, which needs PyTorch") from error
    run(name, arguments, inputs, outputs)


class CompiledGraph:
    """Called like the function that was captured. No framework's autograd sees the call."""

    def __init__(
        self, graph: Graph, machine: "_Machine", weights: Mapping[str, Any] | None
    ) -> None:
        self.graph, self.machine = graph, _core.to_machine(machine)
        self._runner = _core.GraphRunner(graph._native, self.machine)
        self._paths = [name for name, _, _ in graph._native.inputs]
        known = {**graph.weights, **(weights or {})}
        names = [name for name, _, _ in graph._native.weights]
        if missing := [name for name in names if name not in known]:
            more = f" and {len(missing) - 3} more" if len(missing) > 3 else ""
            raise ValueError(
                f"{graph.name} needs weights={{name: array}} with {', '.join(missing[:3])}{more}"
            )
        self._weights = {name: known[name] for name in names}

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._run(args, kwargs, False)[0]

    def profile(self, /, *args: Any, **kwargs: Any) -> tuple[Any, _core.GraphReport]:
        """Its result, and the emulator's report for a mesh or the measured times for the host."""
        return self._run(args, kwargs, True)

    def _inputs_of(self, args: Any, kwargs: Any) -> list[Any]:
        name, fixed = self.graph.name, self.graph._convention.fixed
        is_flat = not kwargs and len(args) == len(self._paths) and all(map(trees.is_array, args))
        if is_flat and not fixed:
            return list(args)
        if fixed is None:
            return [
                np.asarray(leaf) if not trees.is_array(leaf) else leaf
                for leaf in trees.leaves_of([args, kwargs]).values()
                if leaf is not None
            ]
        leaves = trees.leaves_of(arguments_tree(args, kwargs))
        for path in self._paths:
            if not trees.is_array(leaves.get(path)):
                raise TypeError(f"{name} needs an array as {path}, as when it was captured")
        for path in (leaves.keys() | fixed.keys()) - set(self._paths):
            if path not in fixed:
                raise TypeError(f"{name} was captured without {path}")
            if fixed[path] != fixed_text(leaves.get(path)):
                raise ValueError(
                    f"{name} was captured with {path} = {fixed[path]}, which is part of the graph; "
                    f"capture it again for {leaves.get(path, 'its default')}, or pass an array"
                )
        return [leaves[path] for path in self._paths]

    def _run(self, args: Any, kwargs: Any, reports: bool) -> tuple[Any, Any]:
        inputs = self._inputs_of(args, kwargs)
        framework = next(filter(None, map(framework_of, inputs)), None)
        if framework == "torch" and _core.obstacle_of(tuple(inputs)) in ("gradient", "transform"):
            raise TypeError(
                f"{self.graph.name}: a compiled graph takes plain tensors, and gives no gradient; "
                'detach them, or use torch.compile(model, backend="kintile")'
            )
        given = [*inputs, *self._weights.values()]
        arrays: list[Any] = [x if framework_of(x) == "torch" else np.asarray(x) for x in given]
        results, report = self._runner(arrays, run_in_pytorch, reports)
        convention = self.graph._convention
        count = len(results) - len(convention.writes)
        if convention.writes:
            by_name = dict(zip([*self._paths, *self._weights], arrays, strict=True))
            for name, value in zip(convention.writes, results[count:], strict=True):
                target = by_name[name]
                (target.detach() if framework_of(target) else target)[...] = value
        results = results[:count]
        if framework == "jax":
            results = sys.modules["jax"].device_put(results, may_alias=True)
        elif framework == "tensorflow":
            results = tuple(map(sys.modules["tensorflow"].convert_to_tensor, results))
        if convention.fixed is None:
            return results[0] if count == 1 else results, report
        return trees.filled(convention.results, results), report
