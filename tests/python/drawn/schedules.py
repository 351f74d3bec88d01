"""Draws machines and schedules for a drawn algorithm."""

import re
import tempfile
from dataclasses import replace

import kintile as kt

MESHES = [(1, 1), (1, 2), (1, 4), (2, 2), (2, 3), (3, 2), (4, 1), (3, 4), (5, 5)]
BLOCKS = [1, 2, 3, 4, 5, 8, 11, 16, 40, None]
TENSIX_BLOCKS = [1, 1, 32, 32, 32, 64, None]
# More steps than this make the emulator slow, and find nothing new.
MOST_BLOCKS = 3000


def draw_machine(rng, preset):
    mesh = rng.choice(MESHES)
    tiles = [(row, col) for row in range(mesh[0]) for col in range(mesh[1])]
    dead = rng.sample(tiles, min(len(tiles) - 1, rng.choice([0, 0, 1, 2])))
    # Little SRAM makes the default schedule cut what would otherwise be one block.
    room = "" if preset == "host" else f", sram_bytes={rng.choice([2**13, 2**16, 2**24, 2**24])}"
    return f"kt.Machine({preset!r}, {mesh}, dead={dead}{room})"


def stage_calls(rng, sizes, tensors, block_sizes):
    dims = list(sizes)
    axes = rng.choice([["kt.Tiles"], ["kt.Rows", "kt.Cols"], ["kt.Cols"], []])
    calls = [f"group({rng.randint(1, 3)}, {rng.choice([1, 2, 3, None])})"] * rng.randint(0, 1)
    for axis in axes + ["kt.Groups"] * rng.randint(0, 1):
        chosen = rng.sample(dims, min(len(dims), rng.choice([1, 1, 2, 3])))
        calls.append(f"distribute({chosen}, {axis}{', cyclic=True' * (rng.random() < 0.2)})")
    blocks = 1
    for dim in rng.sample(dims, len(dims)) + rng.sample(dims, 1):
        size = rng.choice(block_sizes)
        parts = -(-sizes[dim] // (size or sizes[dim]))
        if rng.random() < 0.6 and blocks * parts <= MOST_BLOCKS:
            calls.append(f"tile({dim!r}, {size})")
            blocks *= parts
    if axes and rng.random() < 0.5:
        calls.append(f"rotate({rng.choice(dims)!r}, {', '.join(axes)})")
    if rng.random() < 0.4:
        buffers = rng.choice([1, 2, 3, None])
        calls.append(f"fetch({rng.choice(tensors)!r}, {rng.choice(dims)!r}, {buffers})")
    if rng.random() < 0.15:
        block = zip(rng.sample(dims, min(len(dims), 2)), [rng.randint(1, 7), 16], strict=False)
        calls.append(f"registers({dict(block)})")
    return calls


def place_calls(rng, tensors):
    for tensor in tensors:
        if tensor.dims and rng.random() < 0.12:
            axes = rng.choice([["Tiles"], ["Rows", "Cols"], ["Groups", "Cols"]])
            shards = zip(rng.sample(tensor.dims, len(tensor.dims)), axes, strict=False)
            pairs = ", ".join(f"{dim.name!r}: kt.{axis}" for dim, axis in shards)
            yield f"place({tensor.name!r}, {{{pairs}}})"


def check_legal(case, *problem):
    if case.is_for_tensix:
        with tempfile.TemporaryDirectory() as folder:
            kt.emit(*problem, folder=folder, target="tt-lang")
    else:
        kt.lower(*problem)


def with_drawn_schedule(rng, case):
    """Keeps each drawn call that is legal after those before it."""
    built = case.build()
    algorithm = built.algorithm
    # A second loop over a dim has its name and a prime, which only the lowered text shows.
    one_tile = kt.Machine("dojo", (1, 1), sram_bytes=2**32)
    text = kt.lower(algorithm, one_tile, built.schedule.group(1, 1), case.call_sizes(), "f32")
    dims = [dim.name for dim in algorithm.dims] + sorted(set(re.findall(r"\w+'+(?=[],])", text)))
    sizes = {dim: size_of(case, dim) for dim in dims}
    stored = [*algorithm.inputs, *algorithm.outputs]
    funcs = re.findall(r"^  (\w+)\(.*?\) = ", str(algorithm), re.MULTILINE)
    forced = re.findall(r"^stage (\w+):", text, re.MULTILINE)[:-1]
    tensors = [tensor.name for tensor in stored] + forced

    blocks = TENSIX_BLOCKS if case.is_for_tensix else BLOCKS
    calls = stage_calls(rng, sizes, tensors, blocks) if sizes else []
    for func in forced + rng.sample(funcs, min(len(funcs), rng.choice([0, 0, 1, 2]))):
        if sizes and rng.random() < 0.8:
            calls += [f"stage({func!r})", *stage_calls(rng, sizes, tensors, blocks)]
    schedule, legal = built.schedule, []
    for call in [*calls, *place_calls(rng, stored)]:
        try:
            longer = eval(f"schedule.{call}", {"kt": kt, "schedule": schedule})
            check_legal(case, algorithm, built.machine, longer, case.call_sizes(), "f32")
        except kt.ScheduleError:
            continue
        schedule, legal = longer, [*legal, call]
    return replace(case, calls=tuple(legal))


def size_of(case, dim):
    """A guess for a dim that the compiler made, which only limits the number of blocks."""
    stem = re.match(r"[a-z]\d*", dim)[0]
    return case.size(stem) if stem in case.sizes else 4
