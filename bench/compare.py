"""Times Kintile's kernels and their peers in turns, in one process, and checks our values."""

import argparse
import ctypes
import json
import os
import statistics
import sys
import tempfile
from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

import exported
import kintile as kt
import ranks
import torch
from case import Case
from cases import ROWS as KERNEL_ROWS
from convolution_cases import ROWS as CONVOLUTION_ROWS
from model_cases import ROWS as WHOLE_MODEL_ROWS
from narrow_cases import ROWS as NARROW_ROWS
from overheads import FIGURES as CALL_FIGURES
from peers import Peers
from production_cases import ROWS as PRODUCTION_ROWS
from pytorch_cases import FIGURES as MODEL_FIGURES
from pytorch_cases import ROWS as MODEL_ROWS
from threadpoolctl import threadpool_limits
from turns import seconds_of, speedup, time_in_turns, wait_for_quiet

ROWS = (
    KERNEL_ROWS | NARROW_ROWS | CONVOLUTION_ROWS | PRODUCTION_ROWS | MODEL_ROWS | WHOLE_MODEL_ROWS
)
FIGURES = CALL_FIGURES | MODEL_FIGURES | {"ranks": ranks.figures, "exported": exported.figures}

# A peer this many times slower than the fastest is timed once, and takes no further turns.
OUT_OF_THE_RACE = 3


@dataclass
class Result:
    seconds: float
    speedup: float
    peer: str
    share: float | None
    limit: str | None


def check(case: Case, calls: dict[str, Callable[[], Any]]) -> None:
    exact = case.exact()
    for name, call in calls.items():
        found = call()
        pairs = zip(found, exact, strict=True) if isinstance(found, tuple) else [(found, exact)]
        for ours, wanted in pairs:
            error = ((ours - wanted).abs().max() / wanted.abs().max()).item()
            if not error < case.tolerance:
                raise SystemExit(f"{case.name}: our {name} result is off by {error:.2g}")


def contenders(case: Case, left_out: list[str]) -> Peers:
    times = {}
    peers = {name: call for name, call in case.peers().items() if name not in left_out}
    for name, call in peers.items():
        try:
            call()
        except (RuntimeError, NotImplementedError) as error:
            print(f"  {name} cannot run {case.name}: {str(error)[:60]!r}", file=sys.stderr)
            continue
        wait_for_quiet()
        times[name] = min(seconds_of(call) for _ in range(2))
    slowest = OUT_OF_THE_RACE * min(times.values()) + 1e-3
    return {name: peers[name] for name, seconds in times.items() if seconds < slowest}


def measure(case: Case, options: argparse.Namespace) -> dict[str, Result]:
    ours = {"default": case.ours}
    if options.tune and case.problem:
        algorithm, sizes = case.problem
        tuned = kt.autotune(algorithm, sizes=sizes, budget=options.tune, cache=False)
        ours["tuned"] = partial(case.ours, schedule=tuned.schedule)
    check(case, ours)
    peers = contenders(case, options.without)
    samples = time_in_turns({**ours, **peers, **case.limits}, options.seconds)
    results = {}
    for name in ours:
        ratios = {other: speedup(samples[name], times) for other, times in samples.items()}
        peer = min(peers, key=ratios.__getitem__)
        limit = max(case.limits, key=ratios.__getitem__, default=None)
        seconds = statistics.median(samples[name])
        results[name] = Result(seconds, ratios[peer], peer, ratios[limit] if limit else None, limit)
    return results


def line(name: str, results: dict[str, Result]) -> str:
    text = f"  {name:<36}{1e3 * results['default'].seconds:9.3f} ms"
    for kind, result in results.items():
        text += f"  {kind} {result.speedup:5.2f}x {result.peer:<8}"
        text += f" {result.share:4.0%} of {result.limit:<8}" if result.share else ""
    return text


def summary(cases: dict[str, dict[str, Result]]) -> str:
    parts = []
    for kind in next(iter(cases.values())):
        speedups = [results[kind].speedup for results in cases.values()]
        shares = [share for results in cases.values() if (share := results[kind].share)]
        parts.append(
            f"{kind} {statistics.geometric_mean(speedups):.2f}x, least {min(speedups):.2f}x"
            + (f", {statistics.geometric_mean(shares):.0%} of the limit" if shares else "")
        )
    return "  geometric mean: " + "; ".join(parts)


def run_row(row: str, threads: int, options: argparse.Namespace) -> None:
    torch.manual_seed(0)
    say: Callable[[str], None] = (lambda _: None) if options.json else partial(print, flush=True)
    say(f"\n{row}, {threads} thread{'s' * (threads > 1)}")
    if row in FIGURES:
        for name, value, unit in FIGURES[row]():
            record = {"row": row, "threads": threads, "name": name, "value": value, "unit": unit}
            print(json.dumps(record) if options.json else f"  {name:<44}{value:7.3f} {unit}")
        return
    cases = {}
    for case in ROWS[row]():
        cases[case.name] = measure(case, options)
        say(line(case.name, cases[case.name]))
    say(summary(cases))
    if options.json:
        print(json.dumps({"row": row, "threads": threads, "cases": cases}, default=asdict))


def keep_freed_memory() -> None:
    """Kintile reuses the memory of freed results. This makes glibc do so for the peers."""
    trim_threshold, most_mappings = -1, -4
    ctypes.CDLL(None).mallopt(trim_threshold, 2**31 - 1)
    ctypes.CDLL(None).mallopt(most_mappings, 0)


def main() -> None:
    keep_freed_memory()
    cores = torch.get_num_threads()
    rows = [*ROWS, *FIGURES]
    parser = argparse.ArgumentParser(description=__doc__, prog="scripts/bench")
    add = parser.add_argument
    add("--only", nargs="+", choices=rows, default=rows, metavar="ROW", help=" ".join(rows))
    add("--threads", nargs="+", type=int, default=sorted({1, cores}))
    add("--seconds", type=float, default=0.3, help="for each contender in each case")
    add("--tune", type=float, default=2, help="the tuner's budget for a case; 0 skips it")
    add("--without", nargs="+", default=[], metavar="PEER", help="such as Inductor or Flex")
    add("--json", action="store_true", help="print one object a row")
    options = parser.parse_args()
    if not options.json:
        print(f"Kintile {kt.__version__} and PyTorch {torch.__version__} on {cores} cores")
    for threads in options.threads:
        torch.set_num_threads(threads)
        with threadpool_limits(threads):
            for row in options.only:
                run_row(row, threads, options)


if __name__ == "__main__":
    # An empty cache holds no tuning result, so "default" means the default schedule.
    with tempfile.TemporaryDirectory() as os.environ["KINTILE_CACHE_DIR"]:
        main()
