"""Pickles and copies of kernels, algorithms, schedules and machines."""

import copy
import multiprocessing
import pickle
import pickletools
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import formulas
import kintile as kt
import pytest
import torch
from calls import ROWS, lookup_in_pytorch, lookup_kernel
from formulas import assert_close, normal

SAMPLES = Path(__file__).parents[1] / "samples"


def again(value, protocol=None):
    return pickle.loads(pickle.dumps(value, protocol))


def cycles_on(machine):
    return kt.estimate(kt.kernels.matmul(), machine, "default", dict(i=64, j=64, k=64)).cycles


@pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))
def test_an_algorithm_and_a_schedule(protocol):
    algorithm = kt.kernels.attention(causal=True, softcap=3.5)
    schedule = kt.schedules.ring(algorithm).tile("d", 4)
    assert repr(again(algorithm, protocol)) == repr(algorithm)
    assert again(schedule, protocol) == schedule
    assert repr(again(schedule, protocol).algorithm) == repr(algorithm)


def test_an_algorithm_with_every_form():
    algorithm = kt.Algorithm.load(SAMPLES / "algorithm-v1-every-form.json")
    assert repr(again(algorithm)) == repr(algorithm)


@pytest.mark.parametrize(
    "machine",
    [
        kt.Machine("host", (1, 3)),
        kt.Machine("wormhole"),
        kt.Machine("dojo", (3, 4), dead=[(1, 2), (0, 0)], sram_bytes=300_000),
    ],
    ids=repr,
)
def test_a_machine(machine):
    found = again(machine)
    assert (repr(found), found.sram_bytes) == (repr(machine), machine.sram_bytes)
    assert cycles_on(found) == cycles_on(machine)


def test_a_machine_outlives_its_file(tmp_path):
    path = tmp_path / "mine.toml"
    preset = (SAMPLES.parents[1] / "machine/presets/dojo.toml").read_text()
    path.write_text("launch_cycles = 123456\n" + preset)
    machine = kt.Machine(path, (2, 2))
    path.unlink()
    assert cycles_on(again(machine)) == cycles_on(machine) > 123456


def test_the_host_is_that_of_the_process_that_loads_it(python):
    hosts = kt.Machine(), kt.compile(kt.kernels.softmax()), kt.Machine("host", kt.Machine().mesh)
    script = f"""
import pickle
host, kernel, fixed = pickle.loads({pickle.dumps(hosts)})
print(host.mesh, kernel.machine.mesh, fixed.mesh)
"""
    assert python(script, OMP_NUM_THREADS="37").stdout == f"(1, 37) (1, 37) {hosts[2].mesh}\n"


@pytest.mark.parametrize(
    "schedule", [None, "default", kt.Schedule(kt.kernels.matmul()).tile("k", 3)]
)
def test_a_kernel_keeps_its_machine_and_schedule(machine, schedule):
    kernel, a = kt.compile(kt.kernels.matmul(), machine, schedule), normal(1, 9, 9)
    found = again(kernel)
    assert_close(found(a, a), a.astype("d") @ a)
    kernel(a, a)
    assert (repr(found.machine), found.schedule) == (repr(machine), kernel.schedule)


def test_a_copy_is_the_same_object():
    kernel = kt.compile(kt.kernels.softmax())
    for value in kernel, kernel.algorithm, kernel.machine, kt.Schedule(kernel.algorithm):
        assert copy.copy(value) is copy.deepcopy(value) is value


def test_a_saved_model_trains_in_another_process(tmp_path, python):
    model = torch.nn.Linear(3, 3)
    model.kernel = kt.compile(kt.kernels.log_softmax())
    torch.save(model, tmp_path / "model.pt")
    script = f"""
import torch
with torch.serialization.safe_globals([kt.restore, torch.nn.Linear]):
    model = torch.load({str(tmp_path / "model.pt")!r}, weights_only=True)
y = model(torch.ones(2, 3))
found, wanted = model.kernel(y), y.log_softmax(-1)
torch.testing.assert_close(*[(z, torch.autograd.grad(z.sum(), y)) for z in (found, wanted)])
print(found.shape)
"""
    assert python(script).stdout == "torch.Size([2, 3])\n"


def test_a_spawned_worker_takes_a_kernel():
    x = normal(4, 5)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        found = pool.submit(kt.compile(kt.kernels.softmax()), x).result()
    assert_close(found, formulas.softmax(x))


def test_a_pickle_names_nothing_private():
    stored = pickle.dumps(lookup_kernel(kt.Machine("dojo", (2, 2))), 2)
    names = {name for code, name, _ in pickletools.genops(stored) if code.name == "GLOBAL"}
    assert names == {"kintile restore"}


def test_the_sample_still_opens():
    stored = pickle.loads((SAMPLES / "objects-v1.pickle").read_bytes())
    table, weight = torch.from_numpy(normal(4, 6)), torch.from_numpy(normal(6, 3))
    wanted = lookup_in_pytorch(table, ROWS, weight, 2)
    for kernel in stored["kernel"], kt.compile(stored["algorithm"], stored["host"]):
        torch.testing.assert_close(kernel(table, ROWS, weight, gain=2), wanted)
    assert stored["kernel"].machine.dead == [(0, 1)]
    assert stored["schedule"] == kt.Schedule(stored["algorithm"]).tile("i", 2)
    assert cycles_on(stored["from a file"]) == cycles_on(kt.Machine(SAMPLES / "machine-v1.toml"))


def test_a_pickle_of_a_later_release_is_refused():
    with pytest.raises(ValueError, match=r"has version 2, .* upgrade Kintile"):
        kt.restore(2, {})
