"""Kernels. They are Python objects so that PyTorch can see a call, and take part in it."""

import hashlib
import sys
from typing import TYPE_CHECKING, Any, Literal

from kintile import _core
from kintile._core import Algorithm, Machine, Report, Schedule
from kintile._recipes import RECIPES, Recipe
from kintile._runner import Runner
from kintile._shard import PLAIN_ONLY, Shard, call_on_shards, listed

if TYPE_CHECKING:
    from kintile._core import _Machine, _Schedule


def needs_of(
    values: tuple[object, ...], out: object
) -> Literal["pytorch", "jax", "shards", "gpu"] | None:
    """A call goes straight to its kernel only if that hides nothing from a framework."""
    if out is not None:
        values = (*values, *listed(out))
    torch = sys.modules.get("torch")
    if torch and torch.compiler.is_dynamo_compiling():
        return "pytorch" if any(isinstance(value, torch.Tensor) for value in values) else None
    obstacle = _core.obstacle_of(values)
    if obstacle == "jax":
        return obstacle
    if obstacle is None or (obstacle == "autocast" and out is not None):
        return None
    if obstacle == "gpu" or (obstacle == "gpu autocast" and out is not None):
        return "gpu"
    if obstacle == "objects":
        # The native call refuses any other object by name.
        return "shards" if any(isinstance(value, Shard) for value in values) else None
    return "pytorch"


class Kernel:
    """An algorithm, ready to run at any shape. `compile` makes one."""

    def __init__(self, algorithm: Algorithm, machine: "_Machine", schedule: "_Schedule") -> None:
        recipe = Recipe(algorithm, None if machine is None else _core.to_machine(machine), schedule)
        self._runner = Runner(recipe)
        self._native = self._runner.native
        place = _core.machine_key(self.machine) + (" or a GPU" if machine is None else "")
        parts = _core.algorithm_json(algorithm), place, repr(schedule)
        self._key = hashlib.sha256("\n".join(parts).encode()).hexdigest()[:32]
        self._recipe = RECIPES.setdefault(self._key, recipe)

    def __call__(self, /, *inputs: Any, out: Any = None, **params: float) -> Any:
        """Takes the inputs in order. Returns one array, or a tuple for several outputs."""
        needs = needs_of((*inputs, *params.values()) if params else inputs, out)
        if needs is None:
            return self._runner.kernel()(*inputs, out=out, **params)
        if needs == "gpu":
            return self._runner.kernel(inputs)(*inputs, out=out, **params)
        if needs == "shards":
            return call_on_shards(self._native, inputs, out, params)
        if needs == "jax":
            from kintile._jax import kernels

            return kernels.call(self._key, inputs, params, out)
        from kintile._torch import calls

        return calls.written(calls.call(self._key, inputs, params), out)

    def profile(self, /, *inputs: Any, out: Any = None, **params: float) -> tuple[Any, Report]:
        """Calls the kernel outside autograd, and returns its result and a Report."""
        if _core.obstacle_of((*inputs, *params.values())) == "transform":
            raise TypeError(f"profile {PLAIN_ONLY}; call the kernel itself")
        if _core.obstacle_of(tuple(listed(out))) in ("transform", "gradient"):
            raise TypeError("profile: out must be a plain tensor that does not require grad")
        return self._runner.kernel(inputs).profile(*inputs, out=out, **params)

    @property
    def algorithm(self) -> Algorithm:
        return self._native.algorithm

    @property
    def machine(self) -> Machine:
        return self._native.machine

    @property
    def schedule(self) -> Schedule:
        """That of the latest call."""
        return self._runner.schedule
