"""What TT-Lang cannot do is refused by name, and the tuner keeps within what it can."""

import re

import kintile as kt
import pytest
from formulas import assert_close, attention, normal
from tensix import Simulated

CHIP = kt.Machine("wormhole", (2, 2))
i, j, k = kt.dims("i j k")
x, w = kt.Input("x", i, j), kt.Input("w", j, k)
ids = kt.Input("ids", k, dtype="int32")
MATMUL = kt.kernels.matmul()
START = kt.Schedule(MATMUL)


def refusal(folder, algorithm, schedule=None, machine=CHIP, dtype="f32", **sizes):
    with pytest.raises((ValueError, kt.ScheduleError)) as caught:
        kt.emit(algorithm, machine, schedule, sizes, dtype, folder=folder / "out", target="tt-lang")
    assert not list(folder.iterdir())
    return str(caught.value)


def algorithm_of(inputs, dims, formula):
    y = kt.Func("y")
    y[dims] = formula
    return kt.Algorithm("own", inputs, [y])


@pytest.mark.parametrize(
    ("algorithm", "cause"),
    [
        (algorithm_of([x, ids], (i, k), x[i, ids[k]]), "a gather"),
        (algorithm_of([x], (i, j), kt.cumsum(j, x[i, j])), "a scan"),
        (algorithm_of([x], i, kt.argmax(j, x[i, j])), "an argmax"),
        (algorithm_of([x], (i, j), x[i, j] ** x[i, j]), "pow"),
        (algorithm_of([x], (i, j), x[i, j] % 2), "on data"),
        (algorithm_of([ids], k, ids[k] * 0.5), "int"),
        (kt.kernels.conv2d(), "a convolution"),
    ],
)
def test_a_construct_is_refused(tmp_path, algorithm, cause):
    assert re.search(f"tt-lang cannot .*{cause}", refusal(tmp_path, algorithm))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"schedule": START.tile("i", 48)}, "along 'i' must be multiples of 32, such as 64"),
        ({"schedule": START.tile("k", 64).tile("k", 32)}, "'k' is tiled twice"),
        (
            {"schedule": START.tile("i", 256).tile("j", 256).tile("k", 256).fetch("c", buffers=2)},
            r"tt-lang needs .* of L1 .* a core has 1.3",
        ),
        ({"machine": kt.Machine("wormhole", (2, 2), dead=[(0, 1)])}, "dead tiles"),
        ({"machine": kt.Machine("dojo", (2, 2))}, "tt-lang.*dojo"),
        ({"dtype": "f16"}, "f16"),
        ({"k": 0}, "empty dim, and 'k' has size 0"),
    ],
)
def test_a_schedule_or_a_problem_is_refused(tmp_path, options, cause):
    assert re.search(cause, refusal(tmp_path, MATMUL, **options))


def test_the_program_writes_nothing_for_what_it_cannot_emit(autotune, tmp_path):
    flags = [
        "--op",
        "conv2d",
        "--machine",
        "wormhole",
        "--mesh",
        "2x2",
        "--emit",
        "tt-lang",
        "--budget",
        "0",
        "--out",
    ]
    assert "a convolution" in autotune(*flags, tmp_path / "out", status=2).stderr
    assert not list(tmp_path.iterdir())


def test_the_program_emits_its_winner(autotune, tmp_path):
    flags = [
        "--op",
        "attention",
        "--machine",
        "wormhole",
        "--mesh",
        "2x3",
        "--set",
        "causal=true",
        "--dtype",
        "f32",
    ]
    autotune(*flags, "--size", "h=2,i=200,j=200,d=40", "--emit", "tt-lang", "--out", tmp_path)
    inputs = [normal(1, 2, 200, 40, seed=seed) for seed in range(3)]
    (found,) = Simulated.of_file(tmp_path / "attention.py")(*inputs)
    assert_close(found, attention(*inputs, causal=True), 1e-5)


@pytest.mark.parametrize("name", ["attention", "matmul", "mlp", "softmax", "layer_norm"])
def test_a_winner_on_the_whole_chip_can_be_emitted(tmp_path, name):
    algorithm = getattr(kt.kernels, name)()
    tuned = kt.autotune(algorithm, "wormhole", budget=1, cache=False)
    for schedule in tuned.schedule, tuned.runners_up[0][0]:
        kt.emit(algorithm, "wormhole", schedule, tuned.sizes, folder=tmp_path, target="tt-lang")
    assert f"def {name}(" in (tmp_path / f"{name}.py").read_text()
