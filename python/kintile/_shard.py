"""Parts of tensors, for calls under MPI."""

import operator
from collections.abc import Iterable, Sequence
from typing import Any

from kintile import _core

PLAIN_ONLY = "takes plain CPU tensors, and cannot be traced or transformed by PyTorch"


class Shard:
    """This rank's part of a tensor that the schedule places.

    A placed dim is cut as `numpy.array_split` cuts it, and the parts go to the ranks in order.
    """

    def __init__(self, local_array: Any, whole_shape: Iterable[int]) -> None:
        self.local_array = local_array
        self.whole_shape = tuple(map(operator.index, whole_shape))
        if getattr(local_array, "ndim", None) != self.ndim:
            shape = getattr(local_array, "shape", type(local_array).__name__)
            raise ValueError(
                f"a shard of {self.whole_shape} needs an array of {self.ndim} axes, not {shape}"
            )

    @property
    def ndim(self) -> int:
        return len(self.whole_shape)

    def __repr__(self) -> str:
        return f"<Shard {tuple(self.local_array.shape)} of {self.whole_shape}>"


def listed(out: Any) -> list[Any]:
    return [] if out is None else list(out) if isinstance(out, tuple | list) else [out]


def call_on_shards(
    kernel: _core.Kernel, inputs: Sequence[Any], out: Any, params: dict[str, float]
) -> Any:
    def pairs(values: Sequence[Any]) -> list[Any]:
        return [
            (x.local_array, x.whole_shape) if isinstance(x, Shard) else (x, None) for x in values
        ]

    arrays = [array for array, _ in pairs([*inputs, *listed(out)])]
    obstacle = _core.obstacle_of((*arrays, *params.values()))
    if obstacle in ("transform", "gpu", "gpu autocast"):
        raise TypeError(f"a call with shards {PLAIN_ONLY}")
    if obstacle == "gradient":
        raise TypeError("a call with shards takes no part in autograd; detach its tensors")
    found = kernel.on_shards(pairs(inputs), pairs(listed(out)), params)
    results = tuple(array if shape is None else Shard(array, shape) for array, shape in found)
    return results[0] if len(results) == 1 else results
