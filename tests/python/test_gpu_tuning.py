"""The machine gpu, and tuning for it and for the presets.

With no card, a small library stands in for the driver, and Triton's interpreter for the card.
"""

import json
import math
import subprocess

import kintile as kt
import pytest
import torch
from emitted import DEVICE, HAS_CARD

needs_card = pytest.mark.skipif(not HAS_CARD, reason="needs a GPU")

DRIVER = """
#include <stdlib.h>
int cuInit(unsigned flags) { return getenv("NO_DEVICE") ? 100 : 0; }
int cuGetErrorString(int status, const char** text) { return *text = "no device", 0; }
int cuCtxGetDevice(int* device) { return 201; }
int cuDeviceGet(int* device, int ordinal) { return *device = ordinal, 0; }
int cuDeviceGetAttribute(int* value, int which, int device) {
  int l4[128] = {[16] = 58, [36] = 6251000, [37] = 192, [75] = 8, [97] = 101376};
  return *value = l4[which], 0;
}
"""


ROCM_DRIVER = """
int hipGetDevice(int* device) { return *device = 0, 0; }
int hipDeviceGetAttribute(int* value, int which, int device) {
  int mi210[128] = {[59] = 4096, [60] = 1600000, [63] = 104, [74] = 65536};
  return *value = mi210[which], 0;
}
"""


def built(source, path):
    command = ["cc", "-shared", "-fPIC", f"-Wl,-soname,{path.name}", "-xc", "-", "-o", path]
    subprocess.run(command, input=source, text=True, check=True)
    return str(path)


@pytest.fixture
def driver(tmp_path):
    return built(DRIVER, tmp_path / "libcuda.so.1")


@pytest.fixture
def card(driver, monkeypatch, fresh_cache):
    """For the processes that a test starts."""
    if not HAS_CARD:
        monkeypatch.setenv("LD_LIBRARY_PATH", driver.removesuffix("/libcuda.so.1"), prepend=":")


def test_the_machine_gpu_is_what_the_driver_describes(python, driver, tmp_path):
    script = """
import pickle
try:
    machine = pickle.loads(pickle.dumps(kt.Machine("gpu")))
    report = kt.estimate(kt.kernels.softmax(), machine, sizes={"i": 2**17, "j": 1024}, dtype="f32")
    seconds = report.seconds * report.bound_cycles / report.cycles
    print(machine, machine.sram_bytes, round(2**30 / seconds / 1e9), "GB/s")
except ValueError as error:
    print(error)
"""
    assert python(script, LD_PRELOAD=driver).stdout == "<Machine gpu 1x58> 101376 300 GB/s\n"
    rocm = built(ROCM_DRIVER, tmp_path / "libamdhip64.so.6")
    assert python(script, LD_PRELOAD=rocm).stdout == "<Machine gpu 1x104> 65536 1638 GB/s\n"
    refusal = python(script, LD_PRELOAD=driver, NO_DEVICE="1").stdout
    assert "needs a CUDA or ROCm device, but the driver's cuInit says: no device" in refusal


@needs_card
def test_the_machine_gpu_is_pytorchs_device():
    machine, card = kt.Machine("gpu"), torch.cuda.get_device_properties()
    assert machine.mesh == (1, card.multi_processor_count)
    assert machine.sram_bytes == card.shared_memory_per_block_optin


SMALL = ["--op", "matmul", "--size", "i=16,j=24,k=40", "--machine", "gpu"]


def test_the_winner_is_timed_checked_stored_and_used(card, autotune, python, tmp_path):
    done = autotune(*SMALL, "--json", "--emit", "triton", "--out", tmp_path / "out")
    tuned = json.loads(done.stdout)
    assert tuned["source"] == "measured"
    assert tuned["candidates_emulated"] >= 1
    assert 0 < tuned["max_error"] < 1e-2
    assert (tmp_path / "out/matmul.py").exists()
    assert "in an earlier run" in autotune(*SMALL).stdout
    script = f"""
import torch
a = torch.ones(1, 16, 40, dtype=torch.bfloat16, device={DEVICE!r})
b = a.new_ones(1, 40, 24)
kernel = kt.compile(kt.kernels.matmul(), "gpu")
assert (kernel(a, b) == 40).all()
path = {str(tmp_path / "out/schedule.json")!r}
assert kernel.schedule == kt.Schedule.load(path, kernel.algorithm)
"""
    python(script)


def test_a_python_without_triton_is_named(card, autotune, monkeypatch):
    monkeypatch.setenv("KINTILE_PYTHON", "/no/such/python")
    assert "/no/such/python cannot be started" in autotune(*SMALL, status=1).stderr
    monkeypatch.setenv("KINTILE_PYTHON", "false")
    assert "it needs PyTorch and Triton" in autotune(*SMALL, status=1).stderr


def test_a_preset_is_tuned_by_the_model_and_says_so(autotune, tmp_path, fresh_cache, monkeypatch):
    monkeypatch.setenv("KINTILE_PYTHON", "/no/such/python")
    done = autotune("--op", "attention", "--machine", "h100", "--emit", "triton", "--out", tmp_path)
    assert "modelled" in done.stdout
    assert "no schedule was run or checked" in done.stdout
    assert "def attention(q, k, v" in (tmp_path / "attention.py").read_text()
    tuned = kt.autotune(kt.kernels.attention(), "h100")
    assert math.isnan(tuned.max_error)
    assert tuned.report.cycles <= kt.estimate(kt.kernels.attention(), "h100", "default").cycles
