"""Runs cases in another process, so that a crash or a hang is a verdict like any other."""

import faulthandler
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool

from drawn.check import Verdict, judge, scheduled

MOST_SECONDS = 180
# A process never unloads a kernel.
CASES_FOR_EACH_PROCESS = 1000


def watched(function, *arguments):
    faulthandler.dump_traceback_later(MOST_SECONDS, exit=True)
    try:
        return function(*arguments)
    except Exception as error:
        return Verdict("error", repr(error))
    finally:
        faulthandler.cancel_dump_traceback_later()


class Worker:
    def __init__(self):
        self.pool = None

    def call(self, function, *arguments):
        self.pool = self.pool or ProcessPoolExecutor(
            1, multiprocessing.get_context("spawn"), max_tasks_per_child=CASES_FOR_EACH_PROCESS
        )
        try:
            return self.pool.submit(watched, function, *arguments).result()
        except BrokenProcessPool:
            self.pool = None
            return Verdict("crash", "the process died, or hung")

    def judge(self, case):
        return self.call(judge, case)

    def schedule_and_judge(self, case, seed):
        drawn = self.call(scheduled, case, seed)
        return (case, drawn) if isinstance(drawn, Verdict) else (drawn, self.judge(drawn))
