from collections.abc import Callable
from typing import Any

import torch
import ttl
import ttnn

INF, NEG_INF, NAN = float("inf"), float("-inf"), float("nan")
_SIMULATED = not hasattr(ttl, "CompilerOptions")


class _Adapted:
    """A namespace with some of its members replaced."""

    def __init__(self, space: object, **members: object) -> None:
        self.__dict__.update(members, _space=space)

    def __getattr__(self, name: str) -> object:
        return getattr(self._space, name)


def _as_the_compiler_has_it(sim: "Any") -> _Adapted:
    """The kernels are spelt for TT-Lang's compiler. Its simulator spells a few calls otherwise."""

    def reduction(function: "Callable[..., object]") -> "Callable[..., object]":
        def reduce(block: "Any", dims: list[int]) -> object:
            shape = [1 if dim in dims else size for dim, size in enumerate(block.shape)]
            return function(block, dims, shape)

        return reduce

    def fill(value: float, shape: tuple[int, int], dtype: object) -> object:
        values = torch.full((32 * shape[0], 32 * shape[1]), value, dtype=torch.float32)
        tiled = ttnn.from_torch(values, dtype=dtype, layout=ttnn.TILE_LAYOUT)
        return type(sim.block.fill(0.0, (1, 1))).from_tensor(tiled)

    def typecast(block: "Any", dtype: object) -> object:
        # The simulator computes in f32 throughout.
        if not block.is_temporary:
            block.mark_store_read_complete()
        return block

    class Pipe(sim.Pipe):  # type: ignore[misc]
        """The simulator would give pipes with the same ends one queue."""

        __eq__, __hash__ = object.__eq__, object.__hash__

        def __deepcopy__(self, memo: object) -> "Pipe":
            return self

    return _Adapted(
        sim,
        Pipe=Pipe,
        operation=lambda options, **others: sim.operation(**others),
        block=_Adapted(sim.block, fill=fill),
        math=_Adapted(
            sim.math,
            typecast=typecast,
            reduce_max=reduction(sim.math.reduce_max),
            reduce_sum=reduction(sim.math.reduce_sum),
        ),
    )


if _SIMULATED:
    ttl = _as_the_compiler_has_it(ttl)


def _pipe_net(*pipes: object) -> object:
    return ttl.PipeNet(list(pipes))


def _scalar(value: float) -> torch.Tensor:
    return torch.tensor(value, dtype=torch.float64 if isinstance(value, float) else None)


def _signed(condition: torch.Tensor) -> torch.Tensor:
    """The chip has no select, so a bool is an infinity, and min and max choose."""
    return torch.where(condition, INF, NEG_INF)


def _checked(tensor: object, name: str, shape: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
    if not isinstance(tensor, torch.Tensor):
        raise TypeError(f"'{name}' must be a torch.Tensor, not {type(tensor).__name__}")
    if tensor.shape != shape:
        raise ValueError(
            f"'{name}' has the shape {tuple(tensor.shape)}, and this module is for {shape}"
        )
    if tensor.dtype != dtype and not (tensor.is_floating_point() and dtype.is_floating_point):
        raise TypeError(f"'{name}' must be {dtype}, not {tensor.dtype}")
    return tensor.detach().cpu().to(dtype)


def _params(given: "dict[str, Any]", defaults: dict[str, float | None]) -> list[torch.Tensor]:
    values: dict[str, Any] = {**defaults, **given}
    for name in given.keys() - defaults.keys():
        raise TypeError(f"there is no param '{name}'; the params are {list(defaults)}")
    for name, value in values.items():
        if value is None:
            raise TypeError(f"the param '{name}' has no default, and needs a value")
    return [_scalar(float(value)) for value in values.values()]


def _indices(sizes: tuple[int, ...], matrix: tuple[int, ...]) -> list[torch.Tensor]:
    """One tensor for each variable. In a matrix's padding, the last index repeats."""
    padded = (*sizes[:-2], *matrix)
    lines = [torch.arange(n).clamp(max=size - 1) for n, size in zip(padded, sizes, strict=True)]
    return [line.reshape(-1, *[1] * (len(lines) - 1 - at)) for at, line in enumerate(lines)]


_operations: "dict[object, Callable[..., None]]" = {}


class _Chip:
    """Moves tensors to and from the device, where each is a column of matrices of whole blocks.

    `sizes` are those of an array's variables, and `matrix` has the last two with their padding.
    """

    def __init__(self, device: object) -> None:
        self.device, self.is_own = device, device is None

    def __enter__(self) -> "_Chip":
        if self.is_own:
            self.device = ttnn.open_device(device_id=0)
        return self

    def __exit__(self, *failure: object) -> None:
        if self.is_own:
            ttnn.close_device(self.device)

    def table(
        self,
        formula: "Callable[..., torch.Tensor]",
        sizes: tuple[int, ...],
        matrix: tuple[int, int],
        dtype: object,
        in_l1: bool = False,
    ) -> object:
        values = formula(*_indices(sizes, matrix)).float().expand(*sizes[:-2], *matrix)
        return ttnn.from_torch(
            values.reshape(-1, matrix[1]).contiguous(),
            dtype=dtype,
            layout=ttnn.TILE_LAYOUT,
            device=self.device,
            memory_config=ttnn.L1_MEMORY_CONFIG if in_l1 else ttnn.DRAM_MEMORY_CONFIG,
        )

    def empty(self, *layout: "Any", **options: "Any") -> object:
        return self.table(lambda *indices: torch.zeros(()), *layout, **options)

    def upload(
        self, tensor: torch.Tensor, index: "Callable[..., Any]", *layout: "Any", **options: "Any"
    ) -> object:
        def elements(*indices: torch.Tensor) -> torch.Tensor:
            # An index is out of range only where a select discards the element.
            axes = zip(index(*indices), tensor.shape, strict=True)
            values = tensor[tuple(torch.as_tensor(at).clamp(0, size - 1) for at, size in axes)]
            return _signed(values) if values.dtype == torch.bool else values

        return self.table(elements, *layout, **options)

    def download(
        self,
        array: object,
        index: "Callable[..., Any]",
        sizes: tuple[int, ...],
        matrix: tuple[int, int],
        shape: tuple[int, ...],
        dtype: torch.dtype,
    ) -> torch.Tensor:
        values = ttnn.to_torch(array).reshape(*sizes[:-2], *matrix)[..., : sizes[-2], : sizes[-1]]
        tensor = torch.zeros(shape, dtype=dtype)
        values = values > 0 if dtype == torch.bool else values.to(dtype)
        tensor[index(*_indices(sizes, sizes[-2:]))] = values
        return tensor

    def run(
        self,
        stage: "Callable[..., Any]",
        uniforms: list[torch.Tensor],
        arrays: list[object],
        largest_block: tuple[int, int],
    ) -> None:
        """An operation is compiled once for each set of values that its params give."""
        key = (stage, *map(float, uniforms))
        if key not in _operations:
            _operations[key] = stage(*key[1:])
        # A dataflow buffer takes its type from a tensor that is at least as large.
        likes = [self.empty((1, 1), largest_block, t) for t in (ttnn.float32, ttnn.bfloat16)]
        _operations[key](*arrays, *likes)
