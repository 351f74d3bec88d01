"""The tuner, from Python and as a program."""

import json
import os
import pty
import shutil
import signal
import subprocess
import time

import kintile as kt
import numpy as np
import pytest
from conftest import ROOT
from formulas import assert_close, normal, one_func, softmax, textbook_attention

SMALL = ["--op", "matmul", "--size", "i=96,j=96,k=96"]
pytestmark = pytest.mark.usefixtures("fresh_cache")


def test_the_main_job(autotune, tmp_path):
    result = json.loads(
        autotune("--op", "attention", "--mesh", "5x5", "--json", "--out", tmp_path / "out").stdout
    )
    assert result["sizes"] == dict(b=1, h=16, g=16, i=2048, j=2048, d=128, e=128)
    assert (result["dtype"], result["source"], result["cached"]) == ("bf16", "emulated", False)
    assert result["bound_cycles"] == 4 * 16 * 2048 * 2048 * 128 // (25 * 512)
    assert result["utilization"] == pytest.approx(result["bound_cycles"] / result["cycles"])
    assert 0.85 <= result["utilization"] < 1
    assert 0 < result["max_error"] < 1e-2
    assert result["candidates_modelled"] > result["candidates_emulated"] > 4

    algorithm = kt.kernels.attention()
    schedule = kt.Schedule.load(tmp_path / "out/schedule.json", algorithm)
    assert kt.emulate(algorithm, kt.Machine("dojo", (5, 5)), schedule).cycles == result["cycles"]
    text = autotune("--op", "attention", "--mesh", "5x5").stdout
    assert f"auto schedule = {schedule};" in text
    assert f"auto schedule = {schedule};" in (tmp_path / "out/schedule.cpp").read_text()
    for part in (
        "cycles, emulated",
        "utilisation",
        "bound",
        "traffic",
        "matrix engine",
        "runners-up",
        "earlier run",
    ):
        assert part in text


@pytest.mark.parametrize("op", kt.kernels.__all__)
def test_every_ready_kernel_tunes(op):
    algorithm = getattr(kt.kernels, op)()
    sizes = {dim.name: 3 if dim.name in "bnrs" else 24 for x in algorithm.inputs for dim in x.dims}
    related = {"moe": {"u": 48}, "quantized_matmul": {"word": 3, "g": 3}, "rope": {"n": 24}}
    sizes |= (related | {"topk": {"j": 200}}).get(op, {})
    tuned = kt.autotune(algorithm, kt.Machine("dojo", (2, 3)), sizes, "f32")
    assert tuned.max_error < 1e-5
    assert tuned.report.bound_cycles <= tuned.report.cycles
    assert (
        tuned.report.cycles
        <= kt.emulate(algorithm, kt.Machine("dojo", (2, 3)), "default", sizes, "f32").cycles
    )


def test_compile_uses_what_was_stored_at_nearby_sizes(machine):
    algorithm, arrays = textbook_attention(), [normal(200, 16)] * 3
    kernel = kt.compile(algorithm, machine)
    kernel(*arrays)
    tuned = kt.autotune(algorithm, machine, dict(i=256, j=256, d=16, e=16), "f32")
    kernel(*arrays)
    assert kernel.schedule == tuned.schedule
    assert tuned.report.source == ("measured" if machine.name == "host" else "emulated")


def test_a_stored_schedule_that_cannot_run_is_dropped_with_a_warning(fresh_cache, capfd):
    softmax, machine = kt.kernels.softmax(), kt.Machine("dojo", (1, 1))
    kt.autotune(softmax, machine, dict(i=1024, j=1024), "f32")
    (path,) = (fresh_cache / "schedules").iterdir()
    stored = json.loads(path.read_text())
    stored["schedule"]["calls"] = [{"call": "tile", "dim": "i", "size": 1024}]
    path.write_text(json.dumps(stored))
    x = normal(1024, 1024)
    np.testing.assert_allclose(kt.compile(softmax, machine)(x).sum(-1), 1, rtol=1e-5)
    assert "as the tuned one cannot run: tile(i, 1024) does not fit" in capfd.readouterr().err


def test_a_host_result_is_not_used_for_a_transposed_operand():
    # Rows this long must be read a few at a time, which a transposed operand has no need of.
    tuned = kt.autotune(kt.kernels.matmul(), sizes=dict(i=1, j=4096, k=2048), budget=1)
    a, b = np.ones((1, 1, 2048), "f"), np.ones((1, 4096, 2048), "f").transpose(0, 2, 1)
    kernel, untuned = (
        kt.compile(kt.kernels.matmul()),
        kt.compile(kt.kernels.matmul(), None, "default"),
    )
    np.testing.assert_array_equal(kernel(a, b), untuned(a, b))
    assert kernel.schedule == untuned.schedule != tuned.schedule


def test_stored_results_are_keyed_on_content(autotune, tmp_path):
    def is_cached(*flags):
        return json.loads(autotune("--mesh", "2x2", "--json", *flags).stdout)["cached"]

    chip, dojo = tmp_path / "chip.toml", (ROOT / "machine/presets/dojo.toml").read_text()
    assert [is_cached(*SMALL), is_cached(*SMALL), is_cached(*SMALL, "--no-cache")] == [
        False,
        True,
        False,
    ]
    chip.write_text(dojo.replace('"dojo"', '"renamed"'))
    assert is_cached(*SMALL, "--machine", chip)
    chip.write_text(dojo.replace("lanes = 16", "lanes = 32"))
    for change in (
        ["--machine", chip],
        ["--dtype", "f32"],
        ["--dead", "1,1"],
        ["--schedule", "cannon"],
    ):
        assert not is_cached(*SMALL, *change)
    attention = ["--op", "attention", "--size", "h=1,i=64,j=64,d=16"]
    assert [is_cached(*attention), is_cached(*attention, "--set", "causal=true")] == [False, False]


def test_a_stored_result_of_the_first_version_is_found(autotune, fresh_cache):
    shutil.copytree(ROOT / "tests/samples/tuning-v1", fresh_cache / "schedules")
    machine = ROOT / "tests/samples/machine-v1.toml"
    assert json.loads(autotune(*SMALL, "--machine", machine, "--json").stdout)["cached"]


def test_a_result_for_the_first_wormhole_preset_still_serves(fresh_cache):
    first = kt.Machine(ROOT / "tests/samples/machine-v1-wormhole.toml", (2, 2))
    algorithm, arrays = kt.kernels.matmul(), np.ones((2, 1, 96, 96), "f")
    tuned = kt.autotune(algorithm, first, dict(i=96, j=96, k=96), "f32")
    (stored,) = (fresh_cache / "schedules").iterdir()
    odd = kt.Schedule(algorithm).tile("j", 7)
    odd.save(fresh_cache / "odd.json")
    fields = json.loads(stored.read_text()) | {
        "schedule": json.loads((fresh_cache / "odd.json").read_text())
    }
    stored.write_text(json.dumps(fields))
    kernel = kt.compile(algorithm, kt.Machine("wormhole", (2, 2)))
    assert (kernel(*arrays) == 96).all()
    assert kernel.schedule == odd != tuned.schedule


def test_inline_reductions_do_not_stall_the_check():
    i, j, d = kt.dims("i j d")
    q, k, y = kt.Input("q", i, d), kt.Input("k", j, d), kt.Func("y")
    score = kt.sum(d, q[i, d] * k[j, d])
    weight = kt.exp(score - kt.max(j, score))
    y[i] = kt.sum(j, weight / kt.sum(j, weight) * k[j, 0])
    # Evaluated as written, this has 8000 cubed terms.
    arrays = normal(3, 8), normal(8000, 8)
    wanted = softmax(arrays[0].astype("d") @ arrays[1].T) @ arrays[1][:, 0]
    assert_close(kt.reference(kt.Algorithm("inline", [q, k], [y]))(*arrays), wanted, 1e-10)


def test_a_damaged_result_is_tuned_again(autotune, fresh_cache):
    autotune(*SMALL, "--mesh", "2x2")
    (stored,) = (fresh_cache / "schedules").iterdir()
    stored.write_text(stored.read_text()[:200])
    assert "ignoring a stored tuning result" in autotune(*SMALL, "--mesh", "2x2").stderr
    assert "earlier run" in autotune(*SMALL, "--mesh", "2x2").stdout


def test_a_spent_budget_gives_the_best_so_far(autotune):
    assert (
        "the budget ran out, so this is the best so far"
        in autotune(*SMALL, "--mesh", "2x2", "--budget", 0).stdout
    )
    again = json.loads(autotune(*SMALL, "--mesh", "2x2", "--json").stdout)
    assert not again["cached"]
    assert not again["budget_exhausted"]


def test_the_search_is_repeatable_and_near_the_exhaustive_one():
    arguments = kt.kernels.matmul(), kt.Machine("dojo", (2, 2)), dict(i=96, j=96, k=96)
    first, second = (kt.autotune(*arguments, cache=False) for _ in range(2))
    everything = kt.autotune(*arguments, exhaustive=True)
    assert (first.schedule, first.max_error) == (second.schedule, second.max_error)
    assert first.candidates_emulated < everything.candidates_emulated / 5
    assert first.report.cycles <= 1.05 * everything.report.cycles


def test_a_users_kernel_and_schedule_files(autotune, tmp_path):
    algorithm = textbook_attention()
    algorithm.save(tmp_path / "mine.json")
    kt.Schedule(algorithm).distribute("j", kt.Tiles).tile("i", 5).tile("j").save(
        tmp_path / "kept.json"
    )
    flags = [
        "--op",
        tmp_path / "mine.json",
        "--schedule",
        tmp_path / "kept.json",
        "--size",
        "i=20,d=8,e=8",
    ]
    calls = json.loads(autotune(*flags, "--mesh", "2x2", "--json").stdout)["schedule"]["calls"]
    assert [call["call"] for call in calls] == ["distribute", "tile", "tile"]
    assert calls[1]["size"] == 5
    assert calls[2]["size"] >= 1


def test_a_large_problem_is_checked_on_a_smaller_one(mesh):
    tuned = kt.autotune(kt.kernels.softmax(), mesh, dict(i=2**17, j=2**12))
    assert "of a smaller problem with the same schedule" in tuned.notes[0]


def test_other_spellings(autotune):
    plain = json.loads(autotune(*SMALL, "--mesh", "2x3", "--dtype", "bf16", "--json").stdout)
    for mesh, dtype in [("2X3", "BF16"), ("2\u00d73", "bfloat16"), ("2.0 x 3", "bf16")]:
        flags = [
            "--op",
            "MatMul",
            "--size",
            "i=96.0, j=96",
            "--size",
            "k=96",
            "--mesh",
            mesh,
            "--dtype",
            dtype,
        ]
        assert json.loads(autotune(*flags, "--json").stdout)["cycles"] == plain["cycles"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "--op is needed"),
        (["--op", "atention"], "unknown kernel 'atention'; give a .json file, or one of matmul, "),
        (["--op", "missing.json"], "missing.json: cannot be read"),
        (["--op", "matmul", "--mesh", "0x5"], "0x5 is not allowed"),
        (["--op", "matmul", "--mesh", "five"], "--mesh must be two numbers"),
        (["--op", "matmul", "--mesh", "99999999999x2"], "past the limit of 65536 tiles"),
        (["--op", "matmul", "--size", "m=4"], "no dim 'm'; its dims are b, i, k, j"),
        (["--op", "matmul", "--size", "i=-4"], "dim 'i' has size -4"),
        (["--op", "matmul", "--size", "i=4,i=5"], "gives 'i' twice"),
        (["--op", "matmul", "--dtype", "int32"], "dtype must be f32, bf16 or f16"),
        (["--op", "matmul", "--budget", "-1"], "zero or more seconds"),
        (["--op", "matmul", "--schedule", "zero3"], "matmul has no dim 'token'"),
        (["--op", "matmul", "--out", "/dev/null/x"], "cannot write a folder there"),
        (
            ["--op", "attention", "--set", "casual=true"],
            "no option 'casual'; its options are: mask, causal",
        ),
        (["--op", "matmul", "--speed"], "--speed"),
    ],
)
def test_a_wrong_call_exits_with_2(autotune, flags, message):
    done = autotune(*flags, status=2)
    assert message in done.stderr
    assert done.stdout == ""


def test_nothing_fitting_exits_with_1(autotune, tmp_path):
    (tmp_path / "tiny.toml").write_text(
        (ROOT / "machine/presets/dojo.toml").read_text().replace("1310720", "64")
    )
    assert (
        "has 64 bytes"
        in autotune(*SMALL, "--mesh", "2x2", "--machine", tmp_path / "tiny.toml", status=1).stderr
    )


def test_list(autotune):
    text = autotune("--list").stdout
    assert all(
        name in text
        for name in [*kt.kernels.__all__, *kt.schedules.__all__, "softhier", "softcap", "d=128"]
    )


def test_progress_goes_to_a_terminal_only(autotune):
    assert autotune(*SMALL, "--mesh", "2x2", "--no-cache").stderr == ""
    terminal, device = pty.openpty()
    command = [shutil.which("autotune"), *SMALL, "--mesh", "2x2"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=device) as process:
        assert b"modelled" in os.read(terminal, 64)
        process.kill()
    os.close(terminal)
    os.close(device)


def test_ctrl_c_exits_with_130_and_leaves_nothing(fresh_cache):
    command = [shutil.which("autotune"), "--op", "attention", "--exhaustive"]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        while not fresh_cache.exists():
            time.sleep(0.01)
        process.send_signal(signal.SIGINT)
        assert process.wait(30) == 130
    assert [path for path in fresh_cache.rglob("*") if path.is_file()] == []


def test_a_result_that_cancels_is_judged_by_its_terms(machine):
    i, j = kt.dims("i j")
    x = kt.Input("x", i, j)
    algorithm = one_func("centred", [x], i, kt.sum(j, x[i, j] - kt.sum(j, x[i, j]) / j.size))
    tuned = kt.autotune(algorithm, machine, dict(i=20, j=1000), "f32", cache=False, budget=1)
    assert tuned.max_error < 2e-4
    assert not any("rejected" in note for note in tuned.notes)


def decay():
    """Overflows unless `rate` is negative or small, as a gated recurrence does."""
    (t,) = kt.dims("t")
    rate, earlier = kt.Input("rate", t), kt.Dim("earlier", size=t.size)
    so_far = kt.sum(earlier, kt.select(earlier <= t, 20 * rate[earlier], 0))
    return one_func("decay", [rate], t, kt.exp(so_far) / (1 + kt.exp(so_far)))


def test_seeded_data_that_overflow_are_made_smaller(mesh):
    tuned = kt.autotune(decay(), mesh, dict(t=2000), "f32", cache=False, budget=1)
    assert "with data between -0.12 and 0.12" in tuned.notes[0]


def test_the_check_takes_given_data(machine, fresh_cache):
    i, n = kt.dims("i n")
    table, start = kt.Input("table", n), kt.Input("start", i, dtype="int64")
    algorithm = one_func("offset", [table, start], i, table[start[i] + 50] * kt.Param("gain"))
    sizes = dict(i=30, n=100)
    with pytest.raises(IndexError, match="out of range"):
        kt.autotune(algorithm, machine, sizes, "f32")
    arrays = [normal(200)[::2], np.arange(30)]
    for cached in False, True:
        tuned = kt.autotune(
            algorithm, machine, sizes, "f32", check_inputs=arrays, check_params=dict(gain=2)
        )
        assert tuned.cached == cached
        assert "all 30 outputs for the given data" in tuned.notes[0]
    with pytest.raises(TypeError, match="tuned for bf16, but check_inputs are f32"):
        kt.autotune(algorithm, machine, sizes, "bf16", check_inputs=arrays)
    with pytest.raises((TypeError, ValueError), match="2 inputs"):
        kt.autotune(algorithm, machine, sizes, "f32", check_inputs=arrays[:1])
    with pytest.raises((TypeError, ValueError), match="gian"):
        kt.autotune(algorithm, machine, sizes, "f32", check_params=dict(gian=2))
