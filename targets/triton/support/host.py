"""What a module's host code calls. It checks a call and works out its launches once for each layout
of the arguments, since that takes longer than a short kernel does."""

from typing import Any

import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

_INTERPRETED = tl.constexpr(triton.knobs.runtime.interpret)


def _quotient(a: int, b: int) -> int:
    return a // b if b else 0


def _rest(a: int, b: int) -> int:
    return a % b if b else 0


def _lanes(size: int, most: int) -> int:
    """The length of a block that holds a whole dim, if `most` is enough."""
    return min(most, max(16, 1 << (size - 1).bit_length()))


def _blocks(size: int, block: int) -> int:
    """An empty dim has one too, as some output may lack that dim."""
    return max(1, -(-size // block))


def _divides(block: int, size: int) -> bool:
    return size > 0 and size % block == 0


def _eights(*numbers: int) -> int:
    """A bit for each that is a multiple of 8, but not of 16."""
    return sum(1 << at for at, number in enumerate(numbers) if number % 16 == 8)


def _split(size: int, block: int, most: int) -> tuple[int, int]:
    """Cuts a reduction into parts. Returns their number, and the blocks of each."""
    each = _blocks(_blocks(size, block), max(most, 1))
    return _blocks(_blocks(size, block), each), each


_SLAB_BYTES = 128 << 20


def _slab(size: int, grain: int, bytes_of_one: int) -> int:
    """How much of a dim its temporaries hold at a time. The slabs are about equally long."""
    grains = _blocks(size, grain)
    count = _blocks(grains, max(1, _SLAB_BYTES // max(1, grain * bytes_of_one)))
    return min(size, grain * _blocks(grains, count))


def _slabs(size: int, length: int) -> list[tuple[int, int]]:
    """An empty dim has one too, so that sums over it are written."""
    return [(at, min(length, size - at)) for at in range(0, max(size, 1), max(length, 1))]


class _Launch:
    def __init__(
        self,
        kernel: Any,
        programs: int,
        arguments: list[Any],
        places: dict[int, list[Any]],
        byte_floats: list[int],
        options: dict[str, Any],
    ) -> None:
        self.kernel, self.grid, self.options = kernel, (programs, 1, 1), options
        self.arguments, self.places, self.byte_floats = arguments, places, byte_floats
        self.compiled: Any = None

    def bind(self, tensors: list[torch.Tensor]) -> list[Any]:
        arguments = self.arguments.copy()
        for at, (place, *layout) in self.places.items():
            arguments[at] = TensorDescriptor(tensors[place], *layout) if layout else tensors[place]
        for at in self.byte_floats:
            arguments[at] = arguments[at].view(torch.uint8)
        return arguments

    def compile(self, tensors: list[torch.Tensor]) -> Any:
        return self.kernel.warmup(*self.bind(tensors), grid=self.grid, **self.options)

    def __call__(self, tensors: list[torch.Tensor]) -> Any:
        arguments = self.bind(tensors)
        if self.compiled:
            return self.compiled(*arguments)
        try:
            compiled = self.kernel[self.grid](*arguments, **self.options)
        except triton.OutOfResources:
            # This card has less shared memory than the one that the schedule was made for.
            if self.options["num_stages"] == 1:
                raise
            self.options["num_stages"] -= 1
            return self(tensors)
        except triton.runtime.errors.InterpreterError as error:
            while error.__cause__:
                error = error.__cause__
            raise error from None
        self.compiled = None if _INTERPRETED else compiled[self.grid]


class _Plan:
    """The allocations and launches of one call."""

    def __init__(
        self, name: str, inputs: list[torch.Tensor], out: list[torch.Tensor], precision: str
    ) -> None:
        self.name, self.precision = name, precision
        self.tensors, self.out = [*inputs, *out], list(out)
        self.sizes: dict[str, int] = {}
        self.allocations: list[tuple[tuple[int, ...], torch.dtype]] = []
        self.results: list[int] = []
        self.launches: list[_Launch] = []
        target = None if _INTERPRETED else triton.runtime.driver.active.get_current_target()
        self.on_nvidia = target is not None and target.backend == "cuda"
        self.most_warps = 1024 // target.warp_size if target else 32
        self.has_tma = not target or (self.on_nvidia and target.arch >= 90)

    def require(self, holds: bool, text: str) -> None:
        if not holds:
            raise ValueError(f"{self.name} requires that {text}, but the sizes are {self.sizes}")

    def shape(
        self, tensor: torch.Tensor, name: str, dims: tuple[str, ...], dtype: torch.dtype
    ) -> torch.Size:
        if tensor.dtype != dtype:
            raise TypeError(f"{self.name}: '{name}' must be {dtype}, not {tensor.dtype}")
        if tensor.ndim != len(dims):
            raise ValueError(f"{self.name}: '{name}' has dims {dims}, but {tensor.ndim} axes")
        for dim, size in zip(dims, tensor.shape, strict=True):
            if self.sizes.setdefault(dim, size) != size:
                raise ValueError(
                    f"{self.name}: dim '{dim}' is {size} in '{name}', but {self.sizes[dim]} before"
                )
        return tensor.shape

    def place(self, tensor: torch.Tensor) -> int:
        return next(at for at, known in enumerate(self.tensors) if known is tensor)

    def temporary(self, shape: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
        self.allocations.append((shape, dtype))
        self.tensors.append(torch.empty(shape, dtype=dtype, device="meta"))
        return self.tensors[-1]

    def output(self, name: str, shape: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
        tensor = self.out.pop(0) if self.out else self.temporary(shape, dtype)
        if tensor.dtype != dtype:
            raise TypeError(f"{self.name}: out for '{name}' must be {dtype}, not {tensor.dtype}")
        if tensor.shape != shape:
            raise ValueError(
                f"{self.name}: out for '{name}' must have shape {shape}, not {tuple(tensor.shape)}"
            )
        reach = 0
        for step, size in sorted(zip(tensor.stride(), shape, strict=True)):
            if size > 1 and step <= reach and tensor.numel():
                raise ValueError(f"{self.name}: elements of out for '{name}' share memory")
            reach += step * (size - 1)
        self.results.append(self.place(tensor))
        return tensor

    def blocks(
        self, tensor: torch.Tensor, block: list[int], filled: dict[int, int] | None = None
    ) -> tuple[list[Any] | None, bool]:
        """What the tensor memory accelerator needs to load such blocks, if it can. Their two axes
        go last, and the second result says whether the dense one is the first of them."""
        rows, cols = (axis for axis, size in enumerate(block) if size > 1)
        is_flipped = tensor.stride(cols) != 1
        order = [axis for axis, size in enumerate(block) if size == 1]
        order += [cols, rows] if is_flipped else [rows, cols]
        sizes = dict(enumerate(tensor.shape)) | (filled or {})
        shape, steps, block = ([x[at] for at in order] for x in (sizes, tensor.stride(), block))
        unit = 16 // tensor.itemsize
        outer = [step if size > 1 else unit for size, step in zip(shape[:-1], steps, strict=False)]
        is_aligned = tensor.data_ptr() % 16 == 0 and all(n > 0 and n % unit == 0 for n in outer)
        fits = all(0 < size < 2**31 for size in shape) and block[-1] >= unit and max(block) <= 256
        can = self.has_tma and is_aligned and steps[-1] == 1 and fits
        return [self.place(tensor), shape, [*outer, 1], block] if can else None, is_flipped

    def if_dense(self, size: int) -> int:
        """Only a dense axis gains from its size's divisors, and each new one is compiled for."""
        axes = (axis for x in self.tensors for axis in zip(x.shape, x.stride(), strict=True))
        return size if (size, 1) in axes else 1

    def index_type(self, *sizes: int) -> Any:
        """Kernels may add up to 256 sizes in it."""
        reach = (
            sum(step * (size - 1) for step, size in zip(x.stride(), x.shape, strict=True))
            for x in self.tensors
        )
        is_small = all(abs(size) <= 2**22 for size in sizes) and all(n < 2**31 for n in reach)
        return tl.int32 if is_small else tl.int64

    def has_short_floats(self) -> bool:
        return any(x.dtype in (torch.bfloat16, torch.float16) for x in self.tensors)

    def launch(self, kernel: Any, programs: int, *arguments: Any, **options: Any) -> None:
        self.require(programs < 2**31, "a kernel has fewer than 2^31 programs")
        places = {at: x for at, x in enumerate(arguments) if isinstance(x, list)}
        places |= {at: [self.place(x)] for at, x in enumerate(arguments) if torch.is_tensor(x)}
        values = [None if at in places else x for at, x in enumerate(arguments)]
        options["num_warps"] = min(options["num_warps"], self.most_warps)
        options["enable_fp_fusion"] = True
        if self.on_nvidia:
            # Otherwise libdevice flushes subnormal numbers to zero.
            options["enable_reflect_ftz"] = self.has_short_floats()
        coded = (torch.float8_e4m3fn, torch.float8_e5m2)
        byte_floats = [at for at in places if getattr(arguments[at], "dtype", None) in coded]
        self.launches.append(_Launch(kernel, programs, values, places, byte_floats, options))

    def __call__(self, tensors: list[torch.Tensor], device: torch.device) -> list[torch.Tensor]:
        for shape, dtype in self.allocations:
            tensors.append(torch.empty(shape, dtype=dtype, device=device))
        for launch in self.launches:
            launch(tensors)
        return [tensors[place] for place in self.results]


class _Caller:
    def __init__(
        self, name: str, describe: Any, output_count: int, defaults: dict[str, Any]
    ) -> None:
        self.name, self.describe, self.output_count = name, describe, output_count
        self.defaults = defaults
        self.plans: dict[Any, _Plan] = {}

    def values_of(self, params: dict[str, Any]) -> list[float]:
        values = self.defaults | params
        for name, value in values.items():
            if name not in self.defaults:
                raise TypeError(f"{self.name} has no param '{name}', only {list(self.defaults)}")
            if value is None:
                raise TypeError(f"{self.name} needs a value for the param '{name}'")
        return [float(value) for value in values.values()]

    def plan(
        self,
        inputs: list[torch.Tensor],
        out: list[torch.Tensor],
        values: list[float],
        precision: str,
    ) -> _Plan:
        if out and len(out) != self.output_count:
            raise ValueError(f"{self.name} has {self.output_count} outputs, but out has {len(out)}")
        # One tensor may be passed twice, and the next call's may differ.
        inputs, out = ([x.detach() for x in tensors] for tensors in (inputs, out))
        plan = _Plan(self.name, inputs, out, precision)
        self.describe(plan, *inputs, *values)
        return plan

    def compile(self, inputs: list[torch.Tensor], params: dict[str, Any]) -> list[Any]:
        """The kernels that a call would launch. It runs nothing, so meta tensors will do."""
        plan = self.plan(inputs, [], self.values_of(params), "ieee")
        return [launch.compile(plan.tensors) for launch in plan.launches]

    def device_of(self, tensors: list[torch.Tensor]) -> torch.device:
        for x in tensors:
            if not torch.is_tensor(x):
                raise TypeError(f"{self.name} takes PyTorch tensors, not {type(x).__name__}")
            if x.device != tensors[0].device:
                raise ValueError(f"{self.name} got tensors on {tensors[0].device} and {x.device}")
            if not (x.is_cuda or _INTERPRETED):
                raise ValueError(f"{self.name} runs on a GPU, but got a tensor on {x.device}")
        return tensors[0].device if tensors else torch.device("cpu" if _INTERPRETED else "cuda")

    def __call__(self, inputs: Any, out: Any, params: dict[str, Any]) -> Any:
        out = [] if out is None else list(out) if isinstance(out, tuple | list) else [out]
        device = self.device_of([*inputs, *out])
        if device.type == "cuda" and device.index not in (None, torch.cuda.current_device()):
            with torch.cuda.device(device):
                return self(inputs, out, params)
        inputs = [x.resolve_neg() for x in inputs]
        values = self.values_of(params)
        may_round = torch.backends.cuda.matmul.fp32_precision == "tf32" and not torch.version.hip
        key = (
            device,
            may_round,
            *(value.hex() for value in values),
            *((x.shape, x.stride(), x.dtype, x.data_ptr() % 16) for x in (*inputs, *out)),
        )
        if not (plan := self.plans.get(key)):
            if len(self.plans) >= 512:
                self.plans.clear()
            plan = self.plans[key] = self.plan(inputs, out, values, "tf32" if may_round else "ieee")
            plan.tensors.clear()
        written = {x.untyped_storage().data_ptr() for x in out if x.numel()}
        if written and any(x.untyped_storage().data_ptr() in written for x in inputs):
            # A kernel may write an element before another program has read it.
            inputs = [x.clone() if x.untyped_storage().data_ptr() in written else x for x in inputs]
            return self(inputs, out, params)
        results = plan([*inputs, *out], device)
        return results[0] if len(results) == 1 else tuple(results)
