"""Hands each run of kernels on the host to the core as one call.

A value that lives only within such a run never becomes a tensor.
"""

from collections.abc import Callable
from itertools import groupby
from typing import Any

import torch
from torch.utils._sympy.functions import Max

from kintile import _core
from kintile._model_report import RECORDING
from kintile._torch.builder import View
from kintile._torch.sizes import Layout, Size, evaluator, plain
from kintile._torch.steps import Launch, State, Step, allocator, freeing, viewer

# A run's inputs all live until its end, and its results from its start, so a longer one would
# raise the peak of memory.
MOST_KERNELS = 12

Action = Callable[[State], None]

# Stands for every input that only gives a dim its size.
UNREAD = torch.empty(1, dtype=torch.bool, device="cpu")


def is_native(step: Step) -> bool:
    launch = step.launch
    return (
        launch is not None
        and launch.outputs[0][1].is_cpu
        and launch.launcher.is_on_host
        and not any(launch.launcher.guards)
    )


def bytes_of(layout: Layout) -> Size:
    steps = zip(layout.shape, layout.strides, strict=True)
    last = sum((size - 1) * stride for size, stride in steps)
    return plain(Max(last + 1, 0)) * layout.dtype.itemsize


def slot_key(view: View) -> Any:
    return view if view.source == "range" else view.source


def in_one_call(steps: list[tuple[Step, list[Any]]]) -> Action:
    """Each step comes with the values that it is the last to need."""
    launches: list[Launch] = [step.launch for step, _ in steps if step.launch]
    made = {view.source: example for launch in launches for view, example in launch.outputs}
    freed = [key for _, keys in steps for key in keys]
    temporaries = [key for key in made if key in freed]
    read = dict.fromkeys(slot_key(view) for launch in launches for view in launch.inputs)
    given = [
        key for key in read if key not in made and key != "extent" and not isinstance(key, View)
    ]
    ranges = {key: viewer(key, UNREAD.device) for key in read if isinstance(key, View)}
    kept = {key: allocator(example) for key, example in made.items() if key not in freed}
    slots = {key: at for at, key in enumerate(["extent", *given, *ranges, *kept, *temporaries])}
    sequence, sizes = _core.KernelSequence(), []

    def argument(view: View, *first: Size) -> tuple[int, torch.dtype, int]:
        layout = view.layout
        sizes.extend([*first, layout.offset, *layout.shape, *layout.strides])
        return slots[slot_key(view)], layout.dtype, len(layout.shape)

    for launch, (_, keys) in zip(launches, steps, strict=True):
        sequence.add(
            launch.launcher.runner.native,
            [argument(view) for view in launch.inputs],
            [argument(view, bytes_of(Layout.of(example))) for view, example in launch.outputs],
            [slots[key] for key in keys if key in made],
        )
    numbers = evaluator(sizes)
    params = {at: launch.params for at, launch in enumerate(launches) if launch.params}
    one_by_one = [freeing(step, keys) for step, keys in steps]

    def run(state: State) -> None:
        if not RECORDING:
            values = state.values
            results = {key: allocate(state) for key, allocate in kept.items()}
            if sequence(
                [
                    UNREAD,
                    *[values[key] for key in given],
                    *[get(state) for get in ranges.values()],
                    *results.values(),
                ],
                numbers(state.symbols),
                {at: get(state) for at, get in params.items()},
            ):
                values.update(results)
                state.forget(freed)
                return
        for step in one_by_one:
            step(state)

    return run


def actions_of(steps: list[tuple[Step, list[Any]]], shapes_only: bool) -> list[Action]:
    actions: list[Action] = []
    for native, group in groupby(steps, lambda pair: not shapes_only and is_native(pair[0])):
        run = list(group)
        if native:
            starts = range(0, len(run), MOST_KERNELS)
            actions += [in_one_call(run[at : at + MOST_KERNELS]) for at in starts]
        else:
            actions += [freeing(step, keys) for step, keys in run]
    return actions
