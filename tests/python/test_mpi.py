import os
import re
import subprocess
import sys
from functools import partial
from pathlib import Path

import kintile as kt
import pytest
from formulas import normal


def launch(ranks, *arguments, threads=1, succeeds=True, script="on_ranks.py", through=()):
    program = [*through, sys.executable, Path(__file__).with_name(script), *arguments]
    command = ["mpiexec", "-n", str(ranks), *program]
    environment = {
        **os.environ,
        "OMP_NUM_THREADS": str(threads),
        "OMP_WAIT_POLICY": "passive",
        "OPENBLAS_NUM_THREADS": "1",
    }
    done = subprocess.run(
        command, env=environment, capture_output=True, text=True, timeout=240, check=False
    )
    assert (done.returncode == 0) == succeeds, done.stdout + done.stderr
    return done


@pytest.mark.parametrize("scenario", ["whole_arrays", "shards"])
@pytest.mark.parametrize(("ranks", "threads"), [(2, 3), (4, 1), (6, 1)])
def test_dataflows_give_the_references_values(scenario, ranks, threads):
    launch(ranks, scenario, threads=threads)


def test_drawn_algorithms_and_schedules():
    launch(4, "drawn", os.environ.get("KINTILE_SEEDS", "0:30"))


def test_shards_divide_the_memory():
    alone, shared = (max(map(int, launch(ranks, "memory").stdout.split())) for ranks in (1, 4))
    assert alone > 60 * 2**20
    assert shared < 0.45 * alone


@pytest.mark.parametrize(
    ("kind", "message"),
    [
        ("shape", r"rank 1 does not make the same call as rank 0\n  rank 1: softmax\(x f32.9, 5"),
        ("type", "rank 1.*float64"),
        ("shard", r"rank 1.*shard of 'q' is \[0:1, 0:1, 3:6, 0:2\]"),
        ("index", "rank 1.*index 77 is out of range"),
        ("exception", "rank 1 exits with status 1"),
        ("leaves", "rank 1 has ended without making this call"),
        ("killed", "signal 9"),
    ],
)
def test_a_fault_on_one_rank_ends_the_job(kind, message):
    done = launch(3, "fault", kind, succeeds=False)
    assert re.search(message, done.stdout + done.stderr), done.stdout + done.stderr


start = partial(launch, 2, script="starting_ranks.py")
SHELL = "sh", "-c", '"$@"; exit $?', "sh"


@pytest.mark.parametrize(
    ("arguments", "through", "message"),
    [
        (["exception"], (), "rank 1 exits with status 1"),
        (["exception", "asks"], (), "rank 1 exits with status 1"),
        (["at once", "asks"], (), "rank 1 runs no exit handler"),
        (["3"], SHELL, "rank 1 exits with status 3"),
        (["0"], (), "rank 1 has ended without making this call"),
        (["0", "asks"], SHELL, "rank 1 has ended without making this call"),
    ],
)
def test_a_rank_that_ends_before_its_first_call_ends_the_job(arguments, through, message):
    assert message in start("fault", *arguments, through=through, succeeds=False).stderr


@pytest.mark.parametrize("calls", ["", "calls"])
def test_one_rank_may_ask_for_its_place_alone(tmp_path, calls):
    assert start("asks_alone", tmp_path, calls).stderr == ""
    assert (tmp_path / "answer").read_text() == "1 of 2"


def test_a_process_without_a_launcher_is_the_only_rank(python):
    assert python("print(kt.mpi_rank(), kt.mpi_size())").stdout == "0 1\n"


def test_a_ranks_children_leave_the_job_alone():
    assert start("has_children").stderr == ""


@pytest.mark.parametrize("level", range(3), ids=["single", "funneled", "serialized"])
def test_the_granted_thread_level_is_kept_to(level):
    done = start("starts_mpi_itself", str(level), threads=2)
    refusals = done.stdout.count("must be called from the thread that started it")
    assert (refusals, done.stdout.count("None")) == ((4, 0) if level < 2 else (0, 4))
    assert done.stderr.count("works on one thread") == (2 if level == 0 else 0)


def test_ranks_can_go_on_after_an_error():
    assert launch(2, "recovery").stdout.count("0.25") == 2


def test_the_mesh_must_match_the_job(python):
    script = """
try:
    kt.softmax(np.ones(3, "f"), machine=kt.Machine("mpi", (2, 2)))
except ValueError as error:
    print(error)
"""
    assert (
        "has 4 tiles, but the job has 1 ranks; start it with mpiexec -n 4" in python(script).stdout
    )


def test_mpi_is_loaded_only_for_a_call_on_ranks(python):
    script = """
kt.emulate(kt.kernels.softmax(), kt.Machine("mpi", (2, 2)))
print(open("/proc/self/maps").read())
"""
    assert "libmpi" not in python(script).stdout


def test_tuning_needs_no_ranks(fresh_cache):
    sizes = {"h": 2, "i": 200, "j": 200, "d": 32}
    tuned = kt.autotune(kt.kernels.attention(), kt.Machine("mpi", (2, 2)), sizes)
    assert tuned.report.source == "emulated"
    assert 0 < tuned.max_error < 1e-5


def test_a_shard_is_refused_elsewhere():
    x = normal(2, 4)
    with pytest.raises(ValueError, match="shards are for the machine mpi; on host, pass whole"):
        kt.softmax(kt.Shard(x, (4, 4)))
    with pytest.raises(ValueError, match=r"needs an array of 3 axes, not \(2, 4\)"):
        kt.Shard(x, (1, 4, 4))
