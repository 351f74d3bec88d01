"""The process that worker.cpp starts. Its one argument is the number of its device."""

import json
import linecache
import os
import signal
import socket
import statistics
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from types import ModuleType
from typing import Any

import torch
import triton

# Where Triton interprets, as in the tests, the host stands in for the card.
DEVICE = "cpu" if triton.knobs.runtime.interpret else "cuda"
# Enough to push the inputs out of the L2 cache.
FLUSHED_BYTES = 128 << 20
# The GPU spins for these, while the host queues a call.
HEAD_START_CYCLES = 400_000
# The samples of each round, after which a module stays only if it is within this of the best.
ROUNDS = (1, 1.5), (5, 1.15), (5, 1.05), (5, 1.03), (5, 1.02)


@cache
def imported(text: str) -> Any:
    module = ModuleType(f"kernel_{len(sys.modules)}")
    name = module.__file__ = module.__name__ + ".py"
    # Triton reads a kernel's source back through this cache.
    linecache.cache[name] = (len(text), None, text.splitlines(keepends=True), name)
    sys.modules[module.__name__] = module
    exec(compile(text, name, "exec"), vars(module))
    return module


def named(module: Any, params: list[str]) -> dict[str, float]:
    return dict(zip(module._call.defaults, map(float, params), strict=True))


def seconds_of(call: Callable[[], object]) -> float:
    if DEVICE == "cpu":
        begin = time.perf_counter()
        call()
        return time.perf_counter() - begin
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    torch.zeros(FLUSHED_BYTES // 4, device=DEVICE)
    torch.cuda._sleep(HEAD_START_CYCLES)
    start.record()
    call()
    end.record()
    end.synchronize()
    return float(start.elapsed_time(end)) / 1e3


class Worker:
    def __init__(self) -> None:
        self.inputs: list[torch.Tensor] = []
        self.params: list[str] = []

    def keep(self, arrays: list[torch.Tensor], params: list[str]) -> tuple[None, list[Any]]:
        self.inputs, self.params = arrays, params
        return None, []

    def run(
        self, arrays: list[torch.Tensor], module: str, inputs: int, params: list[str]
    ) -> tuple[None, list[Any]]:
        loaded = imported(module)
        loaded.run(*arrays[:inputs], out=arrays[inputs:], **named(loaded, params))
        return None, [x.cpu() for x in arrays[inputs:]]

    def compile_together(self, modules: list[Any]) -> None:
        """A fault is left for the module's first call to raise."""
        with (
            ThreadPoolExecutor(os.cpu_count()) as pool,
            triton.AsyncCompileMode(pool, ignore_errors=True),
        ):
            for module in modules:
                module._call.compile(self.inputs, named(module, self.params))

    def time(
        self, arrays: list[torch.Tensor], modules: list[str], seconds: float
    ) -> tuple[list[float | None], list[Any]]:
        deadline = time.perf_counter() + seconds
        loaded = [imported(text) for text in modules]
        calls: dict[int, Callable[[], object]] = {}
        batch = os.cpu_count() or 1
        for at, module in enumerate(loaded):
            if at % batch == 0 and calls and time.perf_counter() > deadline:
                break
            if at % batch == 0 and DEVICE == "cuda":
                self.compile_together(loaded[at : at + batch])
            call: Callable[[], object]
            call = partial(module.run, *self.inputs, **named(module, self.params))
            try:
                call()
            except triton.OutOfResources:
                continue
            calls[at] = call
        samples: dict[int, list[float]] = {at: [] for at in calls}
        for count, margin in ROUNDS:
            for _ in range(count):
                for at, call in calls.items():
                    samples[at].append(seconds_of(call))
            medians = {at: statistics.median(samples[at]) for at in calls}
            calls = {at: calls[at] for at in calls if medians[at] <= margin * min(medians.values())}
            if time.perf_counter() > deadline:
                break
        return [
            statistics.median(samples[at]) if at in samples else None for at in range(len(loaded))
        ], []


def bytes_of(tensor: torch.Tensor) -> Any:
    return tensor.reshape(-1).view(torch.uint8).numpy().data


def main() -> None:
    # Ctrl-C is for the caller, which then ends this process.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if DEVICE == "cuda":
        torch.cuda.set_device(int(sys.argv[1]))
    stream, worker = socket.socket(fileno=0).makefile("rwb"), Worker()
    while length := int.from_bytes(stream.read(8), sys.byteorder):
        request = json.loads(stream.read(length))
        arrays = [
            torch.empty(array["shape"], dtype=getattr(torch, array["type"].removeprefix("torch.")))
            for array in request.pop("arrays")
        ]
        for array in arrays:
            stream.readinto(bytes_of(array))
        try:
            action = getattr(worker, request.pop("do"))
            result, outputs = action([x.to(DEVICE) for x in arrays], **request)
            reply = json.dumps({"result": result})
        except Exception as error:
            reply, outputs = json.dumps({"error": f"{type(error).__name__}: {error}"}), []
        stream.write(len(reply).to_bytes(8, sys.byteorder) + reply.encode())
        for output in outputs:
            stream.write(bytes_of(output))
        stream.flush()


if __name__ == "__main__":
    main()
