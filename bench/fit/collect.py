"""Draws schedules for a cost model's problems, and writes their cycles to a data file."""

import argparse
import json
import random
import re
import statistics
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

import kintile as kt
import numpy as np
from native import models
from problems import Problem, draw_schedules, problems_for

RUNS_IN_A_ROW = 2


def emulate(problems: list[Problem]) -> dict[str, str]:
    for problem in problems:
        for calls in problem.cycles:
            problem.cycles[calls] = kt.emulate(*problem.arguments(calls), problem.sizes).cycles
    return {"hardware": "none", "method": "emulated"}


def timers_of(problem: Problem) -> list[Callable[[], int]]:
    """Each runs one schedule, on arrays that all share, and returns its cycles."""
    shapes = [[problem.sizes[dim.name] for dim in x.dims] for x in problem.algorithm.inputs]
    inputs = [np.random.default_rng(0).standard_normal(shape, np.float32) for shape in shapes]
    kernels = [kt.compile(*problem.arguments(calls)) for calls in problem.cycles]
    # The first call generates the code.
    out = kernels[0](*inputs)
    for kernel in kernels[1:]:
        kernel(*inputs, out=out)

    def timer(kernel: Any) -> Callable[[], int]:
        return lambda: min(kernel.profile(*inputs, out=out)[1].cycles for _ in range(RUNS_IN_A_ROW))

    return [timer(kernel) for kernel in kernels]


def measure(problems: list[Problem], rounds: int) -> dict[str, str]:
    """Each round runs every schedule, so that a disturbance spoils only one of a schedule's."""
    timers = [timer for problem in problems for timer in timers_of(problem)]
    cycles = np.array([[timer() for timer in timers] for _ in range(rounds)])
    least = iter(cycles.min(0).tolist())
    for problem in problems:
        problem.cycles = {calls: next(least) for calls in problem.cycles}
        # The host's is its L2 cache, which a fit on another computer must not take from there.
        problem.sram_bytes = kt.Machine(problem.machine, problem.mesh).sram_bytes
    noise = statistics.mean(abs(cycles[::2].min(0) / cycles[1::2].min(0) - 1).tolist())
    cpuinfo = dict(re.findall(r"(.*?)\s*: (.*)", Path("/proc/cpuinfo").read_text()))
    return {
        "hardware": ", ".join(
            f"{key} {cpuinfo[key]}"
            for key in ("model name", "cpu family", "model", "cpu cores")
            if key in cpuinfo
        ),
        "method": f"measured in f32: the least of {rounds} rounds over all schedules, "
        f"with {RUNS_IN_A_ROW} runs in a row; the even and the odd rounds differ by {noise:.1%}",
        "isa": models.isa(),
    }


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/fit-model collect", description=__doc__)
    parser.add_argument("model", choices=["host", "mpi", "mesh"])
    parser.add_argument("file", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--schedules", type=int, default=40, help="for each problem")
    parser.add_argument("--rounds", type=int, default=6, help="of timing")
    options = parser.parse_args()
    if options.schedules < 2 or options.rounds < 2:
        parser.error("--schedules and --rounds must be at least 2")

    draw = random.Random(options.seed)
    problems = problems_for(options.model)
    for problem in problems:
        drawn = draw_schedules(options.model, problem, options.schedules, draw)
        problem.cycles = dict.fromkeys(drawn, 0)
    labels = emulate(problems) if options.model == "mesh" else measure(problems, options.rounds)
    if kt.mpi_rank() == 0:
        data = {"model": options.model, **labels, "problems": list(map(asdict, problems))}
        options.file.write_text(json.dumps(data, indent=0) + "\n")


if __name__ == "__main__":
    main()
