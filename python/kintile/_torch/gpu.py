"""Kernels on a GPU. Each is the module that `emit` writes for Triton, imported from the cache."""

import hashlib
import importlib.util
import os
import sys
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from kintile import _core
from kintile._recipes import Recipe
from kintile._shard import listed
from kintile._torch.signature import TYPE_NAMES, Signature, device_of

MOST_SHAPES = 512
# About a millisecond, in which the host queues the launches that `profile` times.
HEAD_START_CYCLES = 2_000_000


def is_interpreting() -> bool:
    try:
        from triton import knobs
    except ImportError as error:
        raise ImportError("kernels for a GPU need Triton: pip install 'kintile[triton]'") from error
    return bool(knobs.runtime.interpret)


@cache
def machine_of(device: torch.device) -> _core.Machine:
    with torch.cuda.device(device):
        return _core.Machine("gpu")


def emitted(*problem: Any) -> Callable[..., Any]:
    """Triton reads a kernel's source from its file, so the module must lie in one."""
    cache_folder = Path(os.fsdecode(_core.cache_folder("triton")))
    with tempfile.TemporaryDirectory(dir=cache_folder) as folder:
        _core.emit(*problem, folder=folder, target="triton")
        (written,) = Path(folder).glob("*.py")
        name = "kintile_" + hashlib.sha256(written.read_bytes()).hexdigest()[:32]
        path = written.replace(cache_folder / f"{name}.py")
    if name not in sys.modules:
        spec: Any = importlib.util.spec_from_file_location(name, path)
        module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        sys.modules[name] = module
    run: Callable[..., Any] = sys.modules[name].run
    return run


@dataclass(frozen=True)
class Variant:
    """What runs one bucket of sizes."""

    run: Callable[..., Any]
    machine: _core.Machine
    schedule: _core.Schedule


@dataclass(frozen=True)
class Call:
    """What follows from the shapes, types and devices of the inputs."""

    variant: Variant
    sizes: dict[str, int]
    dtype: str
    device: torch.device
    has_cpu_scalars: bool


def span_of(x: Tensor) -> range:
    """The addresses from a tensor's first byte to its last."""
    last = sum([(size - 1) * stride for size, stride in zip(x.shape, x.stride(), strict=True)])
    start = x.data_ptr()
    return range(start, start + (last + 1) * x.element_size() if x.numel() else start)


def meet(a: range, b: range) -> bool:
    return max(a.start, b.start) < min(a.stop, b.stop)


def check_out(name: str, out: Sequence[Any], device: torch.device) -> None:
    for at, target in enumerate(out):
        if not isinstance(target, Tensor):
            raise TypeError(f"{name}: out must be a PyTorch tensor, not {type(target).__name__}")
        if target.device != device:
            raise TypeError(f"{name}: the inputs are on {device}, but out is on {target.device}")
        own = span_of(target)
        if len(own) < target.nbytes or any(
            stride == 0 and size > 1 and own
            for size, stride in zip(target.shape, target.stride(), strict=True)
        ):
            raise ValueError(f"{name}: out overlaps itself, with strides {list(target.stride())}")
        for other in out[:at]:
            # Tensors with gaps may be interleaved.
            theirs = span_of(other)
            are_dense = len(own) == target.nbytes and len(theirs) == other.nbytes
            if meet(own, theirs) and (are_dense or own.start == theirs.start):
                raise ValueError(f"{name}: the arrays in out overlap each other")


Range = tuple[int, int, int, list[int]]
Update = tuple["GpuKernel", list[Range]]


def write_ranges(results: Sequence[Tensor], ranges: Sequence[Range], out: Sequence[Tensor]) -> None:
    """From the results of a short algorithm; see dsl/updates.h."""
    whole = set(range(len(out))) - {output for output, *_ in ranges}
    for at in whole:
        if (out[at].shape, out[at].dtype) != (results[at].shape, results[at].dtype):
            raise ValueError(
                f"out {at} must be {results[at].dtype} {list(results[at].shape)}, "
                f"not {out[at].dtype} {list(out[at].shape)}"
            )
    for at in whole:
        out[at].copy_(results[at])
    for output, axis, start, start_axes in ranges:
        values, target = results[output], out[output]
        axes = range(values.dim())
        firsts = results[start].permute([start_axes.index(own) for own in sorted(start_axes)])
        firsts = firsts[tuple(slice(None) if own in start_axes else None for own in axes)]
        steps = torch.arange(values.shape[axis], device=values.device)
        places = firsts + steps.view([-1 if own == axis else 1 for own in axes])
        # PyTorch scatters no 8-bit floats.
        kind = torch.uint8 if values.itemsize == 1 else values.dtype
        target.view(kind).scatter_(axis, places.expand(values.shape), values.view(kind))


class GpuKernel:
    """Called as the core's kernels are. It has a module for each type and each bucket of sizes."""

    def __init__(self, recipe: Recipe) -> None:
        self.recipe = recipe
        self.signature = Signature(recipe.algorithm)
        self.name = recipe.algorithm.name
        self.variants: dict[Any, Variant] = {}
        self.calls: dict[Any, Call] = {}
        self.updates: dict[Any, Update | None] = {}
        self.latest: Call | None = None

    def __call__(self, /, *inputs: Any, out: Any = None, **params: Any) -> Any:
        return self._run(self._find(inputs, params), inputs, out, params)

    def profile(self, /, *inputs: Any, out: Any = None, **params: Any) -> tuple[Any, _core.Report]:
        call = self._find(inputs, params)
        variant = call.variant
        problem = self.recipe.algorithm, variant.machine, variant.schedule, call.sizes, call.dtype
        if is_interpreting():
            return self._run(call, inputs, out, params), _core.estimate(*problem)
        with torch.cuda.device(call.device):
            if torch.cuda.is_current_stream_capturing():
                raise RuntimeError("profile waits for the GPU, so no CUDA graph can capture it")
            # The first run compiles. It writes elsewhere, as `out` may be an input too.
            spare = [x.new_empty_strided(x.shape, x.stride()) for x in self._targets(call, out)]
            self._run(call, inputs, spare or None, params)
            start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
            torch.cuda._sleep(HEAD_START_CYCLES)
            start.record()
            results = self._run(call, inputs, out, params)
            end.record()
            end.synchronize()
        return results, _core.timed_report(*problem, start.elapsed_time(end) / 1e3)

    def _targets(self, call: Call, out: Any) -> list[Tensor]:
        targets = listed(out)
        check_out(self.name, targets, call.device)
        return targets

    def _run(self, call: Call, inputs: Sequence[Tensor], out: Any, params: dict[str, Any]) -> Any:
        self.latest = call
        if params:
            params = {name: float(value) for name, value in params.items()}
        if call.has_cpu_scalars:
            # A fill does not wait for the GPU, as a copy would.
            inputs = [
                x.new_full((), x.item(), device=call.device) if x.is_cpu else x for x in inputs
            ]
        if out is None:
            return call.variant.run(*inputs, **params)
        targets = self._targets(call, out)
        if update := self._update_for(inputs, targets):
            kernel, ranges = update
            write_ranges(listed(kernel(*inputs, **params)), ranges, targets)
        else:
            spans = [span_of(target) for target in targets]
            inputs = [x.clone() if any([meet(span_of(x), s) for s in spans]) else x for x in inputs]
            call.variant.run(*inputs, out=targets, **params)
        torch.autograd.graph.increment_version(targets)
        return targets[0] if len(targets) == 1 else tuple(targets)

    def _update_for(self, inputs: Sequence[Tensor], targets: Sequence[Tensor]) -> Update | None:
        """Where a target is an input of which the kernel changes only a range."""
        sources = tuple(
            (at, source)
            for at, target in enumerate(targets)
            for source, x in enumerate(inputs)
            if x.data_ptr() == target.data_ptr()
            and (x.shape, x.stride(), x.dtype) == (target.shape, target.stride(), target.dtype)
        )
        if sources and sources not in self.updates:
            algorithm = self.recipe.algorithm
            fits = len(targets) == len(algorithm.outputs)
            found = _core.find_updates(algorithm, dict(sources)) if fits else None
            self.updates[sources] = found and (
                GpuKernel(Recipe(found[0], self.recipe.machine, None)),
                found[1],
            )
        return self.updates.get(sources)

    def _find(self, inputs: Sequence[Any], params: dict[str, Any]) -> Call:
        for x in inputs:
            if not isinstance(x, Tensor):
                raise TypeError(
                    f"{self.name}: on a GPU each input must be a PyTorch tensor, "
                    f"not {type(x).__name__}"
                )
        key = _core.store_generation(), *params, *[(x.shape, x.dtype, x.device) for x in inputs]
        call = self.calls.get(key)
        if call is None:
            if len(self.calls) >= MOST_SHAPES:
                self.calls.clear()
            call = self.calls[key] = self._prepare(inputs, params)
        return call

    def _prepare(self, inputs: Sequence[Tensor], params: dict[str, Any]) -> Call:
        algorithm = self.recipe.algorithm
        dtypes = [x.dtype for x in inputs]
        _core.check_types(algorithm, dtypes, dict.fromkeys(params, 0.0))
        sizes = _core.sizes_of_shapes(algorithm, [x.shape for x in inputs])
        dtype = TYPE_NAMES[self.signature.float_type(dtypes)]
        device = device_of(self.name, inputs)
        if not is_interpreting() and device.type != "cuda":
            raise TypeError(
                f"{self.name} is compiled for a GPU, but its inputs are on {device}; move them "
                "there, or set TRITON_INTERPRET=1 before Triton is imported"
            )
        # Sizes that round up to the same powers of two share a schedule.
        bucket = [size and 1 << (size - 1).bit_length() for size in sizes.values()]
        key = _core.store_generation(), device, dtype, *bucket
        if key not in self.variants:
            machine = self.recipe.machine or machine_of(device)
            schedule = _core.chosen_schedule(algorithm, machine, self.recipe.schedule, sizes, dtype)
            run = emitted(algorithm, machine, schedule, sizes, dtype)
            self.variants[key] = Variant(run, machine, schedule)
        has_cpu_scalars = any(x.device != device for x in inputs)
        return Call(self.variants[key], sizes, dtype, device, has_cpu_scalars)
