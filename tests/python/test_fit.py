"""The fit of the cost models, on the committed data. Nothing here is timed."""

import importlib
import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from conftest import ROOT

FOLDER = ROOT / "bench/fit"


@pytest.fixture(scope="module")
def refit():
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(FOLDER)
        return importlib.import_module("refit")


def problems_of(refit, model, count):
    """With the first schedules of each."""
    data = json.loads((FOLDER / f"data/{model}.json").read_text())
    problems = [refit.Problem(**fields) for fields in data["problems"]]
    return [replace(each, cycles=dict(list(each.cycles.items())[:count])) for each in problems]


@pytest.mark.parametrize(
    ("model", "planted"),
    [
        ("host", {"call_cycles": 500, "op_cycles": 0.25, "copy_cycles": 0.2}),
        ("mpi", {"network.issue_cycles": 25000, "vector.ops_per_cycle": 1.2}),
        ("mesh", {"interference": 0.05, "back_pressure": 1.7}),
    ],
)
def test_the_fit_recovers_planted_constants(refit, model, planted):
    sample = refit.Sample(model, problems_of(refit, model, 8))
    every = np.ones(len(sample.cycles), bool)
    shipped = sample.predict(np.array(list(sample.shipped.values())), every)
    np.testing.assert_allclose(shipped, [report.cycles for report in sample.reports], atol=1)

    sample.cycles = sample.predict(np.array(list((sample.shipped | planted).values())), every)
    fitted = dict(zip(sample.shipped, sample.fit(every, pull=0.001), strict=True))
    assert {name: fitted[name] for name in planted} == pytest.approx(planted, rel=0.02)


def test_a_held_back_problem_has_no_say_in_its_own_prediction(refit):
    sample = refit.Sample("mpi", problems_of(refit, "mpi", 3))
    before, first = sample.predict_held_back(3), sample.problem == 0
    sample.cycles[first] *= 10
    after = sample.predict_held_back(3)
    np.testing.assert_array_equal(after[first], before[first])
    assert (after != before).mean() > 0.5


def test_the_scores_of_a_known_case(refit):
    sample = refit.Sample("mpi", problems_of(refit, "mpi", 4)[:1])
    sample.cycles = np.array([100.0, 200, 400, 800])
    error, correlation, loss = sample.scores(np.array([150.0, 100, 400, 1600]))[0]
    assert (error, correlation, loss) == pytest.approx((0.5, 0.8, 1))


def test_a_collected_file_can_be_fitted(tmp_path):
    def run(script, *arguments):
        command = [sys.executable, FOLDER / script, *arguments]
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout

    run("collect.py", "mesh", tmp_path / "mesh.json", "--schedules=2")
    printed = run("refit.py", tmp_path / "mesh.json", "--folds=2")
    assert printed.startswith("46 schedules of 23 problems")
    assert "turn_sharpness" in printed
