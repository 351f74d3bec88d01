"""Kernels. They are Python objects so that PyTorch can see a call, and take part in it."""

import hashlib
import sys
from typing import TYPE_CHECKING, Any, Literal

from kintile import _core
from kintile._core import Algorithm, Machine, Report, Schedule
from kintile._recipes import RECIPES, Recipe
from kintile._shard import PLAIN_ONLY, Shard, call_on_shards, listed

if TYPE_CHECKING:
    from kintile._core import _Machine, _Schedule


def needs_of(values: tuple[object, ...], out: object) -> Literal["pytorch", "shards"] | None:
    """A call goes straight to its kernel only if that hides nothing from PyTorch."""
    if out is not None:
        values = (*values, *listed(out))
    torch = sys.modules.get("torch")
    if torch and torch.compiler.is_dynamo_compiling():
        return "pytorch" if any(isinstance(value, torch.Tensor) for value in values) else None
    obstacle = _core.obstacle_of(values)
    if obstacle is None or (obstacle == "autocast" and out is not None):
        return None
    if obstacle == "objects":
        # The native call refuses any other object by name.
        return "shards" if any(isinstance(value, Shard) for value in values) else None
    return "pytorch"


class Kernel:
    """An algorithm, ready to run at any shape. `compile` makes one."""

    def __init__(self, algorithm: Algorithm, machine: "_Machine", schedule: "_Schedule") -> None:
        self._native = _core.compile(algorithm, machine, schedule)
        parts = _core.algorithm_json(algorithm), _core.machine_key(self.machine), repr(schedule)
        self._key = hashlib.sha256("\n".join(parts).encode()).hexdigest()[:32]
        self._recipe = RECIPES.setdefault(self._key, Recipe(algorithm, self.machine, schedule))

    def __call__(self, /, *inputs: Any, out: Any = None, **params: float) -> Any:
        """Takes the inputs in order. Returns one array, or a tuple for several outputs."""
        needs = needs_of((*inputs, *params.values()) if params else inputs, out)
        if needs is None:
            return self._native(*inputs, out=out, **params)
        if needs == "shards":
            return call_on_shards(self._native, inputs, out, params)
        from kintile._torch import calls

        return calls.written(calls.call(self._key, inputs, params), out)

    def profile(self, /, *inputs: Any, out: Any = None, **params: float) -> tuple[Any, Report]:
        """Calls the kernel outside autograd, and returns its result and a Report."""
        if _core.obstacle_of((*inputs, *params.values())) == "transform":
            raise TypeError(f"profile {PLAIN_ONLY}; call the kernel itself")
        if _core.obstacle_of(tuple(listed(out))) in ("transform", "gradient"):
            raise TypeError("profile: out must be a plain tensor that does not require grad")
        return self._native.profile(*inputs, out=out, **params)

    @property
    def algorithm(self) -> Algorithm:
        return self._native.algorithm

    @property
    def machine(self) -> Machine:
        return self._native.machine

    @property
    def schedule(self) -> Schedule:
        """That of the latest call."""
        return self._native.schedule


def compile(
    algorithm: Algorithm, machine: "_Machine" = None, schedule: "_Schedule" = None
) -> Kernel:
    """Without a schedule it takes a stored tuning result, or else the default. It never tunes."""
    return Kernel(algorithm, machine, schedule)
