"""Times Kintile's kernels and their peers on a GPU, in turns, and checks our values."""

import argparse
import json
import multiprocessing
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import Any

import kintile as kt
import torch
from gpu_cases import ROWS, Call, Case
from turns import speedup

# Of the largest value. Rounding to bf16 alone costs up to 0.4%.
TOLERANCE = 2e-2
FLUSHED_BYTES = 128 << 20
# The GPU spins for these while the host queues a call, so that no side's Python is timed.
HEAD_START_CYCLES = 3_000_000
LEAST_ROUNDS, MOST_ROUNDS, SECONDS_FOR_ROUNDS = 5, 25, 0.25
# Each process holds one case's tensors while it compiles.
MOST_PROCESSES = 12

turn: Any = None
all_compiled: Any = None


def seconds_of(call: Call) -> float:
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    torch.zeros(FLUSHED_BYTES // 4, device="cuda")
    torch.cuda._sleep(HEAD_START_CYCLES)
    start.record()
    call()
    end.record()
    end.synchronize()
    return float(start.elapsed_time(end)) / 1e3


def time_in_turns(calls: dict[str, Call]) -> dict[str, list[float]]:
    one_round = sum(seconds_of(call) for call in calls.values())
    rounds = min(max(int(SECONDS_FOR_ROUNDS / one_round), LEAST_ROUNDS), MOST_ROUNDS)
    samples = [[seconds_of(call) for call in calls.values()] for _ in range(rounds)]
    return {name: [times[at] for times in samples] for at, name in enumerate(calls)}


def error_of(call: Call, exact: Any) -> float:
    found = call()
    pairs = zip(found, exact, strict=True) if isinstance(found, tuple) else [(found, exact)]
    errors = [
        (ours[tuple(map(slice, wanted.shape))] - wanted).abs().max() / wanted.abs().max()
        for ours, wanted in pairs
    ]
    return torch.stack(errors).max().item()


def added_bytes(call: Call) -> int:
    """The peak, without the results."""
    torch.cuda.reset_peak_memory_stats()
    results = call()
    peak = torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated()
    del results
    return peak


def calls_of(case: Case) -> dict[str, Call]:
    """Each has run once. A peer that PyTorch has no kernel for is left out."""
    calls = {"ours": partial(case.ours, schedule="default") if case.problem else case.ours}
    calls["ours"]()
    for name, call in (case.peers | (case.also or {})).items():
        try:
            call()
            calls[name] = call
        except RuntimeError as error:
            if not str(error).startswith(("No available kernel", "No viable backend")):
                raise
    return calls


def measure(case: Case, calls: dict[str, Call], tunes: bool) -> dict[str, Any]:
    figures: dict[str, Any] = {}
    if tunes and case.problem:
        began = time.perf_counter()
        tuned = kt.autotune(case.problem[0], "gpu", case.problem[1], "bf16")
        figures |= {"tuning_seconds": time.perf_counter() - began, "schedule": str(tuned.schedule)}
        calls = calls | {"tuned": partial(case.ours, schedule=None)}
    exact = case.exact()
    errors = [error_of(calls[name], exact) for name in ("ours", "tuned") if name in calls]
    del exact
    if not all(error < TOLERANCE for error in errors):
        raise ValueError(f"our result is off by {errors}")
    if case.moved_bytes:
        source = torch.empty(int(case.moved_bytes) // 2, dtype=torch.uint8, device="cuda")
        calls = calls | {"copy": source.clone}
    samples = time_in_turns(calls)
    ratios = {name: speedup(samples["ours"], times) for name, times in samples.items()}
    peer = min((name for name in case.peers if name in calls), key=ratios.__getitem__)
    seconds = statistics.median(samples["ours"])
    return figures | {
        "seconds": seconds,
        "teraflops": case.flops / seconds / 1e12,
        "peer": peer,
        "ratios": {name: ratio for name, ratio in ratios.items() if name != "ours"},
        "error": max(errors),
        "added_bytes": {name: added_bytes(calls[name]) for name in ("ours", peer)},
    }


def run_share(share: list[tuple[str, int]], tuned: list[str]) -> list[dict[str, Any]]:
    """Processes compile side by side. Once all have, one at a time has the GPU."""
    prepared: list[tuple[Case, dict[str, Call]] | Exception] = []
    try:
        for row, at in share:
            try:
                torch.manual_seed(0)
                case = ROWS[row][at]()
                prepared.append((case, calls_of(case)))
            except Exception as error:
                prepared.append(error)
            torch.cuda.empty_cache()
        torch.cuda.synchronize()
    finally:
        all_compiled.wait()
    results = []
    with turn:
        for row, at in share:
            result: dict[str, Any] = {"row": row, "case": name_of(ROWS[row][at])}
            try:
                ready = prepared.pop(0)
                if isinstance(ready, Exception):
                    raise ready
                result |= measure(*ready, tunes=row in tuned and at == 0)
            except Exception as error:
                result["fault"] = f"{type(error).__name__}: {error}"
            print(line_of(result), file=sys.stderr, flush=True)
            results.append(result)
            torch.cuda.empty_cache()
    return results


def name_of(make: partial[Case]) -> str:
    return " ".join(str(value) for value in make.args if value not in ROWS)


def line_of(result: dict[str, Any]) -> str:
    head = f"{result['row']:<14}{result['case']:<28}"
    if "fault" in result:
        return head + str(result["fault"])
    rate = f"{result['teraflops']:4.0f} TFLOP/s" if result["teraflops"] else ""
    ratios = "  ".join(f"{name} {ratio:.2f}x" for name, ratio in result["ratios"].items())
    return f"{head}{result['seconds'] * 1e6:9.1f} us {rate:>12}  {ratios}"


def summary_of(row: str, results: list[dict[str, Any]]) -> str:
    def spread(of: Callable[[dict[str, Any]], float | None]) -> str:
        values = [value for value in map(of, results) if value]
        return f"{statistics.geometric_mean(values):.2f}x ({min(values):.2f})" if values else "-"

    def memory(result: dict[str, Any]) -> float | None:
        ours, theirs = result["added_bytes"].values()
        return ours / theirs if theirs else None

    columns = [spread(lambda result: result["ratios"][result["peer"]])]
    for name in "cudnn", "copy", "tuned":
        columns.append(spread(lambda result, name=name: result["ratios"].get(name)))  # type: ignore[misc]
    return f"{row:<14}" + "".join(f"{text:>16}" for text in [*columns, spread(memory)])


def share_locks(*locks: Any) -> None:
    global turn, all_compiled
    turn, all_compiled = locks


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench --gpu", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=ROWS, default=list(ROWS), metavar="ROW")
    parser.add_argument(
        "--tune", nargs="*", choices=ROWS, metavar="ROW", help="the first case of these, or of all"
    )
    parser.add_argument("--json", metavar="FILE", help="gets every figure")
    options = parser.parse_args()
    if not torch.cuda.is_available():
        parser.error("PyTorch sees no GPU")
    tuned = options.only if options.tune == [] else options.tune or []
    cases = [(row, at) for row in options.only for at in range(len(ROWS[row]))]
    count = min(len(cases), os.cpu_count() or 1, MOST_PROCESSES)
    context = multiprocessing.get_context("spawn")
    locks = context.Lock(), context.Barrier(count)
    with tempfile.TemporaryDirectory() as cache:
        os.environ |= {"KINTILE_CACHE_DIR": cache, "TORCHINDUCTOR_COMPILE_THREADS": "1"}
        with ProcessPoolExecutor(count, context, share_locks, locks) as pool:
            shares = pool.map(run_share, [cases[at::count] for at in range(count)], [tuned] * count)
            results = [result for share in shares for result in share]
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}")
    print("The default schedule's speed over each, as a geometric mean (and the least)")
    titles = "peer", "cuDNN", "a copy", "tuned", "added memory"
    print(" " * 14 + "".join(f"{title:>16}" for title in titles))
    for row in options.only:
        print(summary_of(row, [x for x in results if x["row"] == row and "fault" not in x]))
    if options.json:
        with open(options.json, "w") as file:
            json.dump(results, file, indent=1)
    if faults := [line_of(result) for result in results if "fault" in result]:
        sys.exit("\n".join(faults))


if __name__ == "__main__":
    main()
