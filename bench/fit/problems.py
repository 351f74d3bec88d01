"""The problems that each cost model is fitted on, and how their schedules are drawn."""

import random
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import kintile as kt

# The batch, kept and reduced dims that a drawn schedule may name.
DIMS = {
    "attention": "h/i/j",
    "layer_norm": "/i/j",
    "matmul": "/i j/k",
    "mlp": "/token/hidden",
    "softmax": "/i/j",
}


@dataclass
class Problem:
    """A kernel at given sizes on one machine. A data file stores its fields."""

    machine: str
    mesh: str
    kernel: str
    sizes: dict[str, int]
    options: dict[str, Any] = field(default_factory=dict)
    sram_bytes: int | None = None
    # By schedule, written as in "distribute i Tiles, tile k 64".
    cycles: dict[str, int] = field(default_factory=dict)

    def __str__(self) -> str:
        words = [*self.options, *(f"{dim}={n}" for dim, n in self.sizes.items() if n > 1)]
        return f"{self.machine} {self.mesh} {self.kernel} {' '.join(words)}"

    @cached_property
    def algorithm(self) -> kt.Algorithm:
        made: kt.Algorithm = getattr(kt.kernels, self.kernel)(**self.options)
        return made

    def arguments(self, calls: str) -> tuple[kt.Algorithm, kt.Machine, kt.Schedule]:
        schedule = kt.Schedule(self.algorithm)
        for call in calls.split(", "):
            name, *words = call.split()
            schedule = getattr(schedule, name)(*map(argument_of, words))
        machine = kt.Machine(self.machine, self.mesh, sram_bytes=self.sram_bytes)
        return self.algorithm, machine, schedule

    def estimate(self, calls: str) -> kt.Report:
        return kt.estimate(*self.arguments(calls), self.sizes)


def argument_of(word: str) -> object:
    """A size, an axis, or dims joined by `+`."""
    if word.isdigit():
        return int(word)
    if word[0].isupper():
        return getattr(kt, word)
    return word.split("+") if "+" in word else word


def mesh_problems() -> Iterator[Problem]:
    for name, mesh, n in [
        ("dojo", "5x5", 1024),
        ("dojo", "2x3", 512),
        ("softhier", "8x8", 1024),
        ("wormhole", "8x8", 1024),
        ("wse2", "6x6", 256),
    ]:
        yield Problem(name, mesh, "matmul", dict(i=n, j=n, k=n))
        yield Problem(name, mesh, "attention", dict(h=4, i=n, j=n, d=64))
        yield Problem(name, mesh, "softmax", dict(i=n, j=n + 200))
        if name == "dojo":
            yield Problem(name, mesh, "attention", dict(h=8, i=n, j=n, d=64), {"causal": True})
            yield Problem(name, mesh, "mlp", dict(token=n, model=256, hidden=n, out=256))
        else:
            yield Problem(name, mesh, "matmul", dict(i=n // 16, j=2 * n, k=n + 100))
    yield Problem("dojo", "4x4", "matmul", dict(i=1500, j=700, k=300))


def core_problems(machine: str, mesh: str) -> Iterator[Problem]:
    """These run on data, so each gives every size."""
    for i, j, k in (768, 768, 768), (300, 1000, 500), (8, 2048, 2048), (4096, 96, 400):
        yield Problem(machine, mesh, "matmul", dict(b=1, i=i, j=j, k=k))
    for h, i, j, d, options in [
        (4, 768, 768, 64, {}),
        (2, 1024, 1024, 128, {"causal": True}),
        (8, 1, 4096, 64, {}),
    ]:
        sizes = dict(b=1, h=h, g=h, i=i, j=j, d=d, e=d)
        yield Problem(machine, mesh, "attention", sizes, dict(options))
    for i, j, k in (1, 4096, 4096), (1, 3072, 768), (4, 3072, 768):
        yield Problem(machine, mesh, "matmul", dict(b=1, i=i, j=j, k=k))
    for b, h, g, d in (4, 32, 4, 64), (1, 32, 8, 128):
        sizes = dict(b=b, h=h, g=g, i=1, j=4096, d=d, e=d)
        yield Problem(machine, mesh, "attention", sizes, {"grouped": True})
    yield Problem(machine, mesh, "mlp", dict(token=512, model=256, hidden=1024, out=256))
    yield Problem(machine, mesh, "mlp", dict(token=32, model=768, hidden=3072, out=768))
    yield Problem(machine, mesh, "softmax", dict(i=2048, j=1000))
    yield Problem(machine, mesh, "softmax", dict(i=64, j=30000))
    yield Problem(machine, mesh, "layer_norm", dict(i=2048, j=768))


def problems_for(model: str) -> list[Problem]:
    if model == "mesh":
        return list(mesh_problems())
    meshes = {"host": ["1x1", "1x2"], "mpi": ["1x2"]}[model]
    return [problem for mesh in meshes for problem in core_problems(model, mesh)]


def draw_for_mesh(problem: Problem, draw: random.Random) -> str:
    batch, kept, reduced = (part.split() for part in DIMS[problem.kernel].split("/"))
    first, second = draw.sample(kept + reduced, 2)
    shape = draw.choice(["alone", "tiles", "grid", "grid", "groups"])
    calls = []
    if shape == "alone":
        calls += ["group 1 1", f"distribute {'+'.join([*batch, draw.choice(kept)])} Groups"]
    if shape == "groups":
        calls += [f"group {draw.randint(1, 4)} {draw.randint(2, 4)}"]
        calls += [f"distribute {(batch or kept)[0]} Groups"]
    if shape == "tiles":
        calls += [f"distribute {first} Tiles"]
    if shape in ("grid", "groups"):
        calls += [f"distribute {first} Rows", f"distribute {second} Cols"]
    for dim in kept + reduced:
        calls += [f"tile {dim} {draw.choice([16, 32, 48, 64, 96, 128, 256, 512])}"]
    if shape == "tiles" and first in kept and draw.random() < 0.5:
        calls += [f"rotate {reduced[0]} Tiles"]
    return ", ".join(calls)


def draw_for_cores(problem: Problem, draw: random.Random) -> str:
    """One dim is spread over the cores or ranks, and the loops come in any order."""
    batch, kept, reduced = (
        [dim for dim in part.split() if problem.sizes[dim] > 1]
        for part in DIMS[problem.kernel].split("/")
    )
    spread = draw.choice(batch + kept + reduced)
    calls = [f"distribute {spread} Tiles"] if problem.mesh != "1x1" else []
    if "grouped" in problem.options:
        calls += [f"tile h {draw.choice([8, 16, 32])}"]
    # A product of few rows streams its matrix, which it does best a few lines at a time.
    streams = problem.kernel == "matmul" and problem.sizes["i"] <= 16
    for dim in draw.sample(kept + reduced, len(kept + reduced)):
        whole = problem.sizes[dim]
        ladder = [step << shift for step in (2, 3) for shift in range(14)]
        least = 4 if streams and dim in reduced else min(max(whole // 64, 32), whole // 4)
        sizes = [n for n in ladder if least <= n < whole]
        if not (streams and dim in kept and draw.random() < 0.7):
            calls += [f"tile {dim} {draw.choice([*sizes, whole])}"]
    if calls[0].startswith("distribute") and spread in kept and draw.random() < 0.3:
        calls += [f"rotate {reduced[0]} Tiles"]
    return ", ".join(calls)


def draw_schedules(model: str, problem: Problem, count: int, draw: random.Random) -> list[str]:
    """Different ones that compile. A problem with few dims may have fewer than `count`."""
    found: list[str] = []
    for _ in range(100 * count):
        calls = (draw_for_mesh if model == "mesh" else draw_for_cores)(problem, draw)
        if calls in found:
            continue
        try:
            problem.estimate(calls)
        except kt.ScheduleError:
            continue
        found.append(calls)
        if len(found) == count:
            break
    return found
