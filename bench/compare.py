"""Times Kintile's kernels and their peers in turns, in one process, and checks their values.

scripts/bench [--only ROW ...] [--threads N] [--seconds S] [--json]
"""

import argparse
import json
import math
import os
import statistics
import tempfile
import time
from collections.abc import Callable

import kintile as kt
import torch
from cases import ROWS, Case


def time_in_turns(calls: dict[str, Callable[[], object]], seconds: float) -> dict[str, list[float]]:
    """Seconds a call for each round. All run in every round, so that noise hits them alike."""
    repeats = {}
    for name, call in calls.items():
        call()
        start = time.perf_counter()
        call()
        repeats[name] = math.ceil(0.01 / (time.perf_counter() - start))
    samples: dict[str, list[float]] = {name: [] for name in calls}
    deadline = time.perf_counter() + seconds
    while time.perf_counter() < deadline or len(samples["kintile"]) < 5:
        for name, call in calls.items():
            start = time.perf_counter()
            for _ in range(repeats[name]):
                call()
            samples[name].append((time.perf_counter() - start) / repeats[name])
    return samples


def measure(case: Case, seconds: float) -> dict[str, float | str]:
    error = (case.ours() - case.exact()).abs().max().item()
    if not error < case.tolerance:
        raise SystemExit(f"{case.name}: our result is off by {error}")
    samples = time_in_turns({"kintile": case.ours, **case.peers}, seconds)
    ours = samples.pop("kintile")
    ratios = {
        name: statistics.median(theirs / own for theirs, own in zip(times, ours, strict=True))
        for name, times in samples.items()
    }
    fastest = min(ratios, key=lambda name: ratios[name])
    return {
        "case": case.name,
        "seconds": statistics.median(ours),
        "gflops": case.flops / statistics.median(ours) / 1e9,
        "peer": fastest,
        "speedup": ratios[fastest],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=list(ROWS), default=list(ROWS))
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--seconds", type=float, default=1.0, help="for each case")
    parser.add_argument("--json", action="store_true", help="print one object a row")
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    torch.manual_seed(0)
    if not options.json:
        print(f"Kintile on {kt.Machine('host')}, PyTorch {torch.__version__}, f32")
    for row in options.only:
        results = [measure(case, options.seconds) for case in ROWS[row]()]
        mean = statistics.geometric_mean(float(result["speedup"]) for result in results)
        if options.json:
            print(json.dumps({"row": row, "speedup": mean, "cases": results}))
            continue
        print(f"\n{row}: {mean:.2f}x by geometric mean")
        for result in results:
            rate = f"{result['gflops']:6.1f} GFLOP/s" if result["gflops"] else ""
            print(
                f"  {result['case']:<34}{1e3 * float(result['seconds']):9.3f} ms"
                f"  {result['speedup']:5.2f}x {result['peer']:<8}{rate}",
                flush=True,
            )


if __name__ == "__main__":
    # An empty cache holds no tuning result, so every kernel runs on its default schedule.
    with tempfile.TemporaryDirectory() as os.environ["KINTILE_CACHE_DIR"]:
        main()
