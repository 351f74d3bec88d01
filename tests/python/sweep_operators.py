"""Runs PyTorch's operator database through torch.compile(backend="kintile"), against eager.

An operator gets the worst verdict of its trials. The status is 1 if one is wrong or crashed.
"""

import argparse
import collections
import itertools
import logging
import multiprocessing
import sys
import warnings
import zlib

import kintile._torch.backend  # noqa: F401 - workers then need not load it.
import torch
from operator_trials import FALLBACKS, OPERATORS, judge, settings_for, trials

VERDICTS = [
    "no sample runs in eager",
    "right",
    "left to PyTorch",
    "fails under aot_eager too",
    "wrong",
    "crashed",
]
FAILURES = VERDICTS[-2:]
# Each compile leaves a little memory behind.
TRIALS_A_WORKER = 400


def serve(pipe, parents_end):
    # Reading then fails once the parent is gone.
    parents_end.close()
    warnings.simplefilter("ignore")
    torch._logging.set_logs(all=logging.CRITICAL)
    log = logging.getLogger("kintile")
    log.propagate = False
    log.addHandler(FALLBACKS)
    while True:
        backend, name, setting, seed, number = pipe.recv()
        trial = next(itertools.islice(trials(name, setting, seed), number, None), None)
        pipe.send("no more" if trial is None else judge(trial, backend))


class Worker:
    """Runs trials in another process, which may die or hang."""

    def __init__(self, timeout):
        self.timeout, self.process, self.served = timeout, None, 0

    def stop(self):
        if self.process:
            self.process.kill()
            self.process.join()
        self.process, self.served = None, 0

    def ask(self, *request):
        if self.served == TRIALS_A_WORKER:
            self.stop()
        if not self.process:
            self.pipe, theirs = multiprocessing.Pipe()
            context = multiprocessing.get_context("fork")
            self.process = context.Process(target=serve, args=[theirs, self.pipe], daemon=True)
            self.process.start()
            theirs.close()
        self.served += 1
        self.pipe.send(request)
        try:
            if self.pipe.poll(self.timeout):
                return self.pipe.recv()
            reason = f"no answer in {self.timeout} s"
        except EOFError:
            self.process.join()
            reason = f"the process ended with status {self.process.exitcode}"
        self.stop()
        return "crashed", reason


def verdicts_of(name, worker, options):
    dtypes = [getattr(torch, dtype) for dtype in options.types.split(",")]
    for setting in settings_for(name, dtypes, options.seed, options.every_setting):
        left = options.samples
        for number in itertools.count():
            request = name, setting, options.seed, number
            answer = worker.ask(options.backend, *request) if left else "no more"
            if answer == "no more":
                break
            if answer is None:
                continue
            left -= 1
            verdict, reason = answer
            if verdict in FAILURES and worker.ask("aot_eager", *request)[0] in FAILURES:
                verdict = "fails under aot_eager too"
            yield verdict, f"{setting}: {reason}"


def parse():
    parser = argparse.ArgumentParser(prog="sweep-operators", description=__doc__)
    add = parser.add_argument
    add("operators", nargs="*", help="such as add or nn.functional.conv2d; by default, all")
    add("--samples", type=int, default=1, help="for each operator and setting")
    add("--every-setting", action="store_true", help="of type, shapes and layout; not half")
    add("--types", default="float32,bfloat16", help="PyTorch's names, with commas between")
    add("--seed", type=int, default=0, help="draws the samples, and the half of the settings")
    add("--part", type=int, nargs=2, default=[1, 1], metavar=("K", "N"), help="only part K of N")
    add("--timeout", type=float, default=300, help="seconds for one trial")
    add("--backend", default="kintile", help="another backend of torch.compile")
    add("--verbose", action="store_true", help="print every verdict, and its reason")
    options = parser.parse_args()
    if unknown := set(options.operators) - set(OPERATORS):
        parser.error(f"the database has no operator {min(unknown)!r}")
    for name in options.types.split(","):
        if not isinstance(getattr(torch, name, None), torch.dtype):
            parser.error(f"PyTorch has no type {name!r}")
    if not 1 <= options.part[0] <= options.part[1] or options.samples < 1:
        parser.error("--part needs 1 <= K <= N, and --samples at least 1")
    return options


def main():
    options = parse()
    part, parts = options.part
    names = [
        x for x in options.operators or OPERATORS if zlib.crc32(x.encode()) % parts == part - 1
    ]
    # A forked child cannot use its parent's threads.
    torch.set_num_threads(1)
    worker, counts, trial_count = Worker(options.timeout), collections.Counter(), 0
    for name in names:
        found = list(verdicts_of(name, worker, options))
        worst = max([VERDICTS[0], *(verdict for verdict, _ in found)], key=VERDICTS.index)
        counts[worst] += 1
        trial_count += len(found)
        if options.verbose:
            print(f"{name}: {worst}", flush=True)
        for verdict, reason in found:
            if verdict in FAILURES or (options.verbose and verdict != "right"):
                print(f"{verdict}: {name}, {reason}", flush=True)
    worker.stop()
    print(f"{len(names)} operators, {trial_count} trials, PyTorch {torch.__version__}")
    for verdict in [*VERDICTS[1:], VERDICTS[0]]:
        print(f"{counts[verdict]:>5} {verdict}")
    return int(any(counts[verdict] for verdict in FAILURES))


if __name__ == "__main__":
    sys.exit(main())
