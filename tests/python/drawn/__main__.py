"""Checks drawn programs for a while, in a process that may crash or hang."""

import argparse
import os
import random
import sys
import tempfile
import time
from collections import Counter

from drawn.check import Verdict, draw_gpu_variants, draw_tensix_variants, draw_variants
from drawn.shrink import report, shrink
from drawn.worker import Worker


def search(draw, first_seed, seconds):
    """Prints each fault, and returns how many cases had each verdict."""
    worker, counts, seed = Worker(), Counter(), first_seed
    deadline = time.monotonic() + seconds
    while seed == first_seed or time.monotonic() < deadline:
        for case, schedule_seed in draw(seed):
            case, verdict = worker.schedule_and_judge(case, schedule_seed)
            counts[verdict.kind] += 1
            if verdict.is_fault:
                print(f"# seed {seed}\n{report(*shrink(case, verdict, worker.judge))}", flush=True)
                break
        seed += 1
    print(f"seeds {first_seed} to {seed - 1}: {dict(counts)}")
    return counts


def main():
    parser = argparse.ArgumentParser(prog="scripts/draw-programs", description=__doc__)
    parser.add_argument("--minutes", type=float, default=60, help="0 runs one seed")
    parser.add_argument("--seed", type=int, default=random.randrange(10**9), help="the first")
    parser.set_defaults(draw=draw_variants)
    target = parser.add_mutually_exclusive_group()
    for flag, draw, text in [
        ("--gpu", draw_gpu_variants, "in Triton; see TRITON_INTERPRET"),
        ("--tt-lang", draw_tensix_variants, "in Tenstorrent's simulator"),
    ]:
        target.add_argument(flag, dest="draw", action="store_const", const=draw, help=text)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as cache:
        os.environ["KINTILE_CACHE_DIR"] = cache
        counts = search(options.draw, options.seed, 60 * options.minutes)
    sys.exit(any(Verdict(kind).is_fault for kind in counts))


if __name__ == "__main__":
    main()
