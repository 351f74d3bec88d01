"""Runs a drawn program, and says how it differs from the oracle."""

import math
import random
from dataclasses import dataclass, replace
from functools import partial

import kintile as kt
import numpy as np
from exported import Exported
from kintile._core import split_gradient

from drawn.case import GAIN, names_in
from drawn.formulas import Drawer, TensixDrawer
from drawn.oracle import Oracle
from drawn.schedules import MESHES, draw_machine, with_drawn_schedule

PRESETS = ["host", "host", "dojo", "softhier", "wse2", "wormhole"]
MOST_POINTS = 400_000
# A type's largest relative error in one rounding. That of f32 is left to the usual allowance.
ROUNDING = {"np.float32": 0, "ml_dtypes.bfloat16": 2**-8, "np.float16": 2**-11}


@dataclass(frozen=True)
class Verdict:
    # "right", "wrong", "error", "crash"; or "unfit", "refused" or "undefined", which say nothing.
    kind: str
    detail: str = ""

    @property
    def is_fault(self):
        return self.kind in ("wrong", "error", "crash")


def draw_program(rng, most_points=MOST_POINTS, drawer=Drawer):
    while True:
        case = drawer(rng).draw()
        spaces = [{*f.dims, *dims_in(case, f.formula)} for f in case.funcs.values()]
        points = max(math.prod(case.shape(space)) for space in spaces)
        has_gradient = any(tensor.is_float for tensor in case.inputs.values())
        is_small = points <= most_points and max(map(len, spaces)) <= 7
        if is_small and has_gradient and case.call_sizes():
            return case


def dims_in(case, formula):
    return names_in(formula) & set(case.sizes)


def draw_variants(seed):
    """One algorithm, for values and gradients on several machines, so that they share kernels.

    Each comes with the seed of its schedule, or with None for the default schedule.
    """
    rng = random.Random(seed)
    program = draw_program(rng)
    modes = ["values"] * 9 + ["gradient"] * 2 + [rng.choice(["gradient", "autograd"])]
    for mode in modes:
        preset = rng.choice(PRESETS)
        case = replace(program, mode=mode, machine=draw_machine(rng, preset))
        # A mesh rounds the operands of a contraction, which moves the kinks of a gradient.
        if (preset == "host" or mode == "values") and rng.random() < 0.15:
            case = replace(case, dtype=rng.choice(list(ROUNDING)[1:]))
        yield case, None if mode == "autograd" or rng.random() < 0.2 else rng.getrandbits(32)
    if rng.random() < 0.4:
        yield draw_exported(rng, program), rng.getrandbits(32)


def draw_exported(rng, program):
    others = {dim: rng.choice([1, 2, size, 40]) for dim, size in program.call_sizes().items()}
    return replace(
        program,
        mode=rng.choice(["values", "values", "gradient"]),
        machine=draw_machine(rng, "host"),
        dtype=rng.choice(list(ROUNDING)) if rng.random() < 0.2 else program.dtype,
        exported_for=others,
    )


def draw_gpu_variants(seed):
    """As `draw_variants`, for modules that are emitted for a GPU, mostly for other sizes."""
    rng = random.Random(seed)
    # The interpreter takes a millisecond for each step of a loop.
    program = draw_program(rng, most_points=5000)
    for mode in "values", "values", "gradient":
        case = replace(draw_exported(rng, program), mode=mode, machine="kt.Machine('h100')")
        if rng.random() < 0.5:
            case = replace(case, exported_for=case.call_sizes())
        if mode == "gradient":
            case = replace(case, dtype=program.dtype)
        yield case, None if rng.random() < 0.4 else rng.getrandbits(32)


def draw_tensix_variants(seed):
    """As `draw_variants`, for TT-Lang modules in Tenstorrent's simulator."""
    rng = random.Random(seed)
    program = draw_program(rng, drawer=TensixDrawer)
    for mode in "values", "values", "values", "gradient":
        machine = f"kt.Machine('wormhole', {rng.choice(MESHES)})"
        case = replace(program, mode=mode, machine=machine, exported_for=program.call_sizes())
        if mode == "values" and rng.random() < 0.2:
            case = replace(case, dtype="ml_dtypes.bfloat16")
        yield case, None if rng.random() < 0.25 else rng.getrandbits(32)


def scheduled(case, seed):
    return case if seed is None else with_drawn_schedule(random.Random(seed), case)


def draw_scheduled(seed, machine="kt.Machine('dojo', (2, 2), sram_bytes=2**30)"):
    """For values, with a schedule that is legal on that machine."""
    rng = random.Random(seed)
    return with_drawn_schedule(rng, replace(draw_program(rng), machine=machine))


def as_list(result):
    return list(result) if isinstance(result, tuple) else [result]


def oracle_results(case, arrays, precision):
    """None if rounding may rightly change them by much."""
    oracle = Oracle(case, arrays[: len(case.inputs)], precision)
    # Whether a NaN gets past a mask is left open.
    if any(np.isnan(tensor).any() for tensor in oracle.tensors.values()):
        return None
    if case.mode == "values":
        results = oracle.outputs()
    elif oracle.is_near_a_kink and precision is np.float64:
        return None
    else:
        results = oracle.input_gradients(arrays[len(case.inputs) :])
    return results if all((np.abs(result) < 1e4).all() for result in results) else None


def gain_of(case):
    return [GAIN] * any("gain" in func.formula for func in case.pruned().funcs.values())


def exported_results(case, built, like):
    dtype = np.dtype(eval(case.dtype, vars(built))).name
    export = partial(Exported, built.algorithm, built.machine, built.schedule, dtype=dtype)
    try:
        kernel = export(sizes=case.exported_for)
    except ValueError:
        kernel = export(sizes=case.call_sizes())
    threads = 1 + sum(case.call_sizes().values()) % 6
    return kernel(*built.arrays, like=like, params=gain_of(case), threads=threads)


def emitted_results(case, built):
    from emitted import Emitted

    dtype = np.dtype(eval(case.dtype, vars(built))).name
    try:
        kernel = Emitted(built.algorithm, built.schedule, case.exported_for, dtype)
    except ValueError:
        kernel = Emitted(built.algorithm, built.schedule, case.call_sizes(), dtype)
    return kernel(*built.arrays)


def simulated_results(case, built):
    from tensix import Simulated

    dtype = np.dtype(eval(case.dtype, vars(built))).name
    kernel = Simulated(built.algorithm, built.machine, built.schedule, case.call_sizes(), dtype)
    return kernel(*built.arrays)


def kernel_results(case, built, wanted):
    if case.is_for_tensix:
        return simulated_results(case, built)
    if built.machine.name == "h100":
        return emitted_results(case, built)
    if case.exported_for is not None:
        return exported_results(case, built, wanted)
    if case.mode == "autograd":
        floats = [name for name, tensor in case.inputs.items() if tensor.is_float]
        forward, backward = split_gradient(built.algorithm, floats)
        results = as_list(kt.compile(forward, built.machine)(*built.arrays[: len(case.inputs)]))
        saved = results[len(case.outputs) :]
        return as_list(kt.compile(backward, built.machine)(*built.arrays, *saved))
    kernel = kt.compile(built.algorithm, built.machine, built.schedule)
    # All bits set are a NaN, so an element that is never written cannot pass by luck.
    out = tuple(as_list(kernel(*built.arrays)))
    for array in out:
        array.reshape(-1).view(np.uint8)[:] = 0xFF
    _, report = kernel.profile(*built.arrays, out=out)
    if report.source == "emulated":
        assert report.cycles >= report.bound_cycles, "the emulator beats the lower bound"
    return list(out)


def first_difference(case, built, found, wanted):
    # The host works in f32, and rounds to a narrower type only as it stores.
    is_narrow = ROUNDING[case.dtype] and built.machine.name != "host"
    precision = eval(case.dtype, vars(built)) if is_narrow else np.float32
    rough = None
    for at, (ours, exact) in enumerate(zip(found, wanted, strict=True)):
        if ours.shape != exact.shape:
            return f"result {at} has the shape {ours.shape}, not {exact.shape}"
        error, size = np.abs(ours.astype("d") - exact), np.abs(exact)
        allowed = 2e-5 * size.max() + 2e-6
        allowed += ROUNDING[case.dtype] * (4 * max(size.max(), 1) if is_narrow else size)
        if not (error <= allowed).all():
            # An ill-conditioned formula loses as much in NumPy at that precision.
            rough = rough or oracle_results(case, built.arrays, precision)
            allowed += np.inf if rough is None else 20 * np.abs(rough[at] - exact).max()
        if not (error <= allowed).all():
            worst = np.unravel_index(np.argmax(error), error.shape)
            return (
                f"result {at} is {ours[worst]} at {list(map(int, worst))}, not {exact[worst]:.8g}"
            )
    return None


def judge(case):
    try:
        built = case.build()
        wanted = oracle_results(case, built.arrays, np.float64)
        if wanted is None:
            return Verdict("undefined")
        difference = first_difference(case, built, kernel_results(case, built, wanted), wanted)
    except kt.ScheduleError as error:
        if case.is_for_tensix and "tt-lang" in str(error):
            return Verdict("refused", repr(error))
        return Verdict("unfit" if "does not fit" in str(error) else "error", repr(error))
    except Exception as error:
        return Verdict("error", repr(error))
    return Verdict("right") if difference is None else Verdict("wrong", difference)
