"""What a compiled graph does at each call."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import sympy
import torch
from torch import Tensor

from kintile import _core
from kintile._model_report import RECORDING
from kintile._recipes import Recipe
from kintile._runner import Runner
from kintile._torch.builder import DIVISORS, View
from kintile._torch.signature import TYPE_NAMES, Signature
from kintile._torch.sizes import Layout, Symbols, evaluator, plain, storage_length

# From this size on, a result comes from Kintile's pool, as fresh pages cost more than filling them.
LEAST_POOLED_BYTES = 1 << 18


@dataclass
class State:
    shapes_only: bool
    values: dict[Any, Any] = field(default_factory=dict)
    """By node, in the layout that was traced."""
    originals: dict[Any, Tensor] = field(default_factory=dict)
    """What PyTorch gave, where that was in another layout. PyTorch and the caller get it back."""
    symbols: Symbols = field(default_factory=dict)

    def forget(self, keys: list[Any]) -> None:
        for key in keys:
            self.values.pop(key, None)
            self.originals.pop(key, None)


Getter = Callable[[State], Any]


@dataclass
class Launch:
    """One call of a kernel."""

    launcher: "Launcher"
    inputs: list[View]
    outputs: list[tuple[View, Tensor]]
    """Each is a view of a new value, with that value as it was traced."""
    params: Getter | None = None


@dataclass
class Step:
    run: Callable[[State], None]
    reads: list[Any]
    """The values that must live until it has run."""
    launch: Launch | None = None
    """All that it does, if that is to call a kernel."""


def viewer(view: View, device: torch.device) -> Getter:
    """`device` is that of the views which have no node behind them."""
    layout, source = view.layout, view.source
    numbers = evaluator((layout.shape, layout.strides, layout.offset))

    def get(state: State) -> Tensor:
        shape, strides, offset = numbers(state.symbols)
        if source == "range":
            return torch.arange(shape[0], device=device)
        if source == "extent":
            return torch.empty_strided(shape, strides, dtype=torch.bool, device=device)
        base: Tensor = state.values[source]
        return base.as_strided(shape, strides, base.storage_offset() + offset)

    return get


def allocator(example: Tensor) -> Getter:
    layout, device, on_gpu = Layout.of(example), example.device, example.is_cuda
    numbers = evaluator((layout.shape, layout.strides))

    def allocate(state: State) -> Tensor:
        shape, strides = numbers(state.symbols)
        # A write into a view has that view's strides, gaps and all.
        count = storage_length(shape, strides)
        if state.shapes_only or on_gpu or count * layout.dtype.itemsize < LEAST_POOLED_BYTES:
            result = torch.empty_strided(shape, strides, dtype=layout.dtype, device=device)
            return result.zero_() if state.shapes_only else result
        pooled: Tensor = _core.empty_tensor([count], layout.dtype)
        return pooled.as_strided_(shape, strides)

    return allocate


Receiver = Callable[[State, Any], None]


def receivers(key: Any, example: Any) -> tuple[Receiver, Receiver]:
    """For a value from outside: one learns its symbols, and one gives it its traced layout."""
    is_dense = isinstance(example, Tensor) and example.layout == torch.strided
    sizes = [*example.shape, *example.stride(), example.storage_offset()] if is_dense else [example]
    symbols = [
        (at, size.name)
        for at, size in enumerate(map(plain, sizes))
        if isinstance(size, sympy.Symbol)
    ]
    strides = evaluator(Layout.of(example).strides if is_dense else ())

    def learn(state: State, value: Any) -> None:
        if symbols:
            numbers = (
                [*value.shape, *value.stride(), value.storage_offset()] if is_dense else [value]
            )
            for at, name in symbols:
                state.symbols.setdefault(name, numbers[at])

    def settle(state: State, value: Any) -> None:
        # The token that orders effects is traced as a tensor, and passed as None.
        if is_dense and value is not None:
            wanted = strides(state.symbols)
            if value.stride() != wanted or value.dtype != example.dtype:
                state.originals[key] = value
                value = with_strides(value.to(example.dtype), wanted)
        state.values[key] = value

    return learn, settle


def with_strides(tensor: Tensor, strides: Sequence[int]) -> Tensor:
    axes = list(zip(tensor.shape, tensor.stride(), strides, strict=True))
    if tensor.numel() == 0 or all(size == 1 or own == wanted for size, own, wanted in axes):
        return tensor
    # An axis that was traced as a broadcast has one element to copy.
    part = tuple(slice(None) if wanted else slice(1) for _, _, wanted in axes)
    copy = torch.empty_strided(tensor.shape, strides, dtype=tensor.dtype, device=tensor.device)
    copy[part] = tensor[part]
    return copy


class Launcher:
    """Calls one kernel, or from shapes alone emulates it, and adds it to any recording."""

    def __init__(
        self, algorithm: _core.Algorithm, machine: _core.Machine | None, schedule: Any
    ) -> None:
        self.algorithm, self.schedule = algorithm, schedule
        self.runner = Runner(Recipe(algorithm, machine, schedule))
        self.is_on_host = machine is None
        self.reports: dict[Any, _core.Report] = {}
        self.guards = [source.name.endswith(DIVISORS) for source in algorithm.inputs]
        """Which inputs are read out of range by an integer division by zero."""

    def __call__(
        self, state: State, inputs: list[Tensor], out: list[Tensor], params: dict[str, Any]
    ) -> None:
        try:
            report = self.launch(state, inputs, out, params)
        except (IndexError, ValueError):
            if not any(self.guards):
                raise
            # Longer guards let a zero divisor pass, so any other fault is raised again here.
            pairs = zip(inputs, self.guards, strict=True)
            longer = [torch.arange(2, device=x.device) if guard else x for x, guard in pairs]
            self.launch(state, longer, out, params)
            raise RuntimeError("ZeroDivisionError") from None
        if report is not None:
            for recording in RECORDING:
                recording.kernels.append((self.algorithm.name, report))

    def launch(
        self, state: State, inputs: list[Tensor], out: list[Tensor], params: dict[str, Any]
    ) -> _core.Report | None:
        if state.shapes_only:
            return self.emulate(inputs)
        kernel = self.runner.kernel(out[:1])
        if RECORDING:
            report: _core.Report = kernel.profile(*inputs, out=out, **params)[1]
            return report
        kernel(*inputs, out=out, **params)
        return None

    def emulate(self, inputs: list[Tensor]) -> _core.Report:
        key = tuple((tensor.shape, tensor.dtype) for tensor in inputs)
        if key not in self.reports:
            signature = Signature(self.algorithm)
            sizes = signature.sizes([tensor.shape for tensor in inputs])
            dtype = TYPE_NAMES[signature.float_type([tensor.dtype for tensor in inputs])]
            self.reports[key] = _core.emulate(
                self.algorithm, self.runner.native.machine, self.schedule, sizes, dtype
            )
        return self.reports[key]


def launching(launch: Launch) -> Step:
    device = launch.outputs[0][1].device
    inputs = [viewer(view, device) for view in launch.inputs]
    outputs = [viewer(view, device) for view, _ in launch.outputs]
    allocators = {view.source: allocator(example) for view, example in launch.outputs}

    def run(state: State) -> None:
        for key, allocate in allocators.items():
            state.values[key] = allocate(state)
        params = launch.params(state) if launch.params else {}
        launch.launcher(
            state, [get(state) for get in inputs], [get(state) for get in outputs], params
        )

    reads = [view.source for view in launch.inputs if not isinstance(view.source, str)]
    return Step(run, [*reads, *allocators], launch)


def freeing(step: Step, keys: list[Any]) -> Callable[[State], None]:
    def run(state: State) -> None:
        step.run(state)
        state.forget(keys)

    return run


LAUNCHERS: dict[tuple[str, str | None, Any], Launcher] = {}


def launcher_of(
    algorithm: _core.Algorithm, machine: _core.Machine | None, schedule: Any = None
) -> Launcher:
    """Layers that are alike share one kernel."""
    key = _core.algorithm_json(algorithm), _core.machine_key(machine) if machine else None, schedule
    if key not in LAUNCHERS:
        LAUNCHERS[key] = Launcher(algorithm, machine, schedule)
    return LAUNCHERS[key]
