"""Sends each call of a kernel to the core, or to Triton."""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from kintile import _core
from kintile._recipes import Recipe

if TYPE_CHECKING:
    from kintile._torch.gpu import GpuKernel


def is_gpu(machine: _core.Machine | None) -> bool:
    return machine is not None and _core.runs_in_triton(machine)


class Runner:
    def __init__(self, recipe: Recipe) -> None:
        self.recipe = recipe
        self.native = _core.compile(recipe.algorithm, recipe.machine, recipe.schedule)
        self.is_for_gpu = is_gpu(recipe.machine)
        self.ran_on_gpu = False

    @cached_property
    def gpu(self) -> "GpuKernel":
        from kintile._torch.gpu import GpuKernel

        return GpuKernel(self.recipe)

    def kernel(self, inputs: Sequence[Any] = ()) -> "_core.Kernel | GpuKernel":
        """The one for these inputs. Those that are known to be on the CPU may be left out."""
        on_gpu = self.is_for_gpu
        if inputs and not on_gpu:
            on_gpu = any([getattr(x, "is_cuda", False) for x in inputs])
            if on_gpu and self.recipe.machine is not None:
                raise TypeError(
                    f"{self.recipe.algorithm.name} is compiled for {self.recipe.machine.name}, but "
                    "an input is on a GPU; call .cpu(), or leave out the machine"
                )
        self.ran_on_gpu = on_gpu
        return self.gpu if on_gpu else self.native

    @property
    def schedule(self) -> _core.Schedule:
        """That of the latest call."""
        latest = self.gpu.latest if self.ran_on_gpu else None
        return latest.variant.schedule if latest else self.native.schedule
