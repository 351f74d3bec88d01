"""Fits a cost model's constants to a data file, and prints its errors before and after."""

import argparse
import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from native import models
from numpy.typing import NDArray
from problems import Problem

Vector = NDArray[np.float64]

# How strongly each constant is held to its shipped value. One that few schedules depend on would
# otherwise run off to wherever it explains their noise.
PULL = 0.3


class Sample:
    """Schedules with known cycles, each compiled once."""

    def __init__(self, model: str, problems: list[Problem]) -> None:
        self.model = getattr(models, model)
        self.reports = [problem.estimate(calls) for problem in problems for calls in problem.cycles]
        self.cycles = np.array([n for problem in problems for n in problem.cycles.values()], float)
        self.problem = np.repeat(range(len(problems)), [len(each.cycles) for each in problems])
        self.shipped: dict[str, float] = self.model.constants(self.reports[0])

    def predict(self, values: Vector, rows: NDArray[np.bool_]) -> Vector:
        reports = [self.reports[row] for row in np.flatnonzero(rows)]
        return np.array(self.model.cycles(reports, values.tolist()))

    def fit(self, rows: NDArray[np.bool_], pull: float = PULL) -> Vector:
        """Works on logarithms, so that constants stay positive and every error is relative."""
        shipped = np.array(list(self.shipped.values()))

        def residuals(logs: Vector) -> Vector:
            errors = np.log(self.predict(shipped * np.exp(logs), rows) / self.cycles[rows])
            return np.concatenate([errors, pull * logs])

        return np.asarray(shipped * np.exp(least_squares(residuals, len(shipped))))

    def predict_held_back(self, folds: int) -> Vector:
        """Each problem's cycles, by constants that were fitted without it."""
        fold = np.random.default_rng(0).permutation(self.problem[-1] + 1)[self.problem] % folds
        predicted = np.zeros_like(self.cycles)
        for held in range(folds):
            predicted[fold == held] = self.predict(self.fit(fold != held), fold == held)
        return predicted

    def scores(self, predicted: Vector) -> Vector:
        """By problem: the mean error, the rank correlation, and how much the model's pick loses."""
        table = []
        for problem in range(self.problem[-1] + 1):
            ours, true = predicted[self.problem == problem], self.cycles[self.problem == problem]
            error = abs(ours / true - 1).mean()
            loss = true[ours.argmin()] / true.min() - 1
            table.append([error, np.corrcoef(ranks(ours), ranks(true))[0, 1], loss])
        return np.array(table)


def least_squares(residuals: Callable[[Vector], Vector], count: int) -> Vector:
    """Levenberg-Marquardt, from zero. The differences are wide, to step over a model's kinks."""
    point, damping, width = np.zeros(count), 1.0, 0.02
    now = residuals(point)
    for _ in range(40):
        slopes = np.array([residuals(point + step) - now for step in width * np.eye(count)]) / width
        for _ in range(12):
            step = np.linalg.solve(slopes @ slopes.T + damping * np.eye(count), -slopes @ now)
            step = step.clip(-1, 1)
            after = residuals(point + step)
            if after @ after < now @ now:
                break
            damping *= 4
        else:
            break
        has_settled = after @ after > 0.999 * (now @ now)
        point, now, damping = point + step, after, damping / 4
        if has_settled:
            break
    return point


def ranks(values: Vector) -> Any:
    """Ties share their mean rank."""
    return (values[:, None] > values).sum(1) + (values[:, None] == values).sum(1) / 2


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/fit-model fit", description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--folds", type=int, default=4, help="sets of problems, held back in turn")
    options = parser.parse_args()
    data = json.loads(options.file.read_text())
    problems = [Problem(**fields) for fields in data["problems"]]
    if not 2 <= options.folds <= len(problems):
        parser.error(f"--folds must be from 2 to the number of problems, {len(problems)}")
    if "isa" in data:
        # Plans must have the vectors and register blocks of those that were timed.
        os.environ["KINTILE_ISA"] = data["isa"]

    sample = Sample(data["model"], problems)
    every = np.ones(len(sample.cycles), bool)
    before = sample.scores(sample.predict(np.array(list(sample.shipped.values())), every))
    after = sample.scores(sample.predict_held_back(options.folds))
    print(f"{len(every)} schedules of {len(problems)} problems; hardware: {data['hardware']}")
    print(data["method"], end="\n\n")
    print(f"{'':60}{'shipped':>28}{'fitted, held back':>28}")
    print(f"{'':60}" + f"{'error':>8}{'rank corr.':>12}{'loss':>8}" * 2)
    both = np.hstack([before, after])
    worst = np.where([False, True, False] * 2, both.min(0), both.max(0))
    for name, row in [*zip(problems, both, strict=True), ("mean", both.mean(0)), ("worst", worst)]:
        print(f"{name!s:60}" + ("{:8.1%}{:12.2f}{:8.1%}" * 2).format(*row))

    print(f"\n{'':32}{'shipped':>10}{'fitted to all':>16}")
    for (name, shipped), fitted in zip(sample.shipped.items(), sample.fit(every), strict=True):
        print(f"{name:32}{shipped:10.5g}{float(f'{fitted:.3g}'):16.5g}")


if __name__ == "__main__":
    main()
