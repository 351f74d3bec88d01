"""What Kintile takes from the computer: threads, quotas, mounts, the processor and the install."""

import os
import shlex
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import kintile as kt
import pytest

INSTALLED = Path(kt._core.__file__).parent
PRELUDE = """
import kintile as kt, numpy as np, os
from concurrent.futures import ThreadPoolExecutor

def tiles_and_threads():
    before = set(os.listdir("/proc/self/task"))
    x = np.ones((600, 600), "f")
    assert (kt.matmul(x, x) == 600).all()
    return kt.Machine("host").mesh[1], 1 + len(set(os.listdir("/proc/self/task")) - before)

def on_a_thread(work=tiles_and_threads):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(work).result()
"""


def run(*command, **environment):
    inherited = {name: value for name, value in os.environ.items() if name != "OMP_NUM_THREADS"}
    return subprocess.run(
        command, env=inherited | environment, capture_output=True, text=True, timeout=240
    )


def run_with_mounts(mounts, script, **environment):
    """The mounts are the script's alone."""
    if run("unshare", "-rm", "true").returncode != 0:
        pytest.skip("needs a mount namespace")
    python = shlex.join([sys.executable, "-c", PRELUDE + script])
    done = run("unshare", "-rm", "sh", "-ec", f"{mounts}\nexec {python}", **environment)
    assert done.returncode == 0, done.stderr
    return done


def test_another_thread_takes_pytorchs_count(python):
    script = "import torch\ntorch.set_num_threads(3)\nassert on_a_thread() == (3, 3)"
    python(PRELUDE + script, OMP_NUM_THREADS="1")


def test_another_thread_takes_the_main_threads_count_unless_it_has_its_own(python):
    script = """
from threadpoolctl import threadpool_limits
with threadpool_limits(3, "openmp"):
    kt.Machine("host")
    assert on_a_thread() == (3, 3)
    assert on_a_thread(lambda: threadpool_limits(2, "openmp") and tiles_and_threads()) == (2, 2)
"""
    python(PRELUDE + script, OMP_NUM_THREADS="1")


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs more than the quota")
@pytest.mark.parametrize(
    ("kind", "limit"),
    [
        ("cgroup2", "echo 80000 100000 >cpu.max"),
        ("cgroup", "echo 80000 >cpu.cfs_quota_us; echo 100000 >cpu.cfs_period_us"),
    ],
)
def test_a_cpu_quota_cuts_the_default_count(tmp_path, kind, limit):
    (tmp_path / "cgroup").write_text("1:cpu:/\n0::/\n")
    (tmp_path / "mountinfo").write_text(f"36 30 0:31 / {tmp_path} rw - {kind} none rw,cpu\n")
    mounts = f"cd {tmp_path}; {limit}\n"
    mounts += "for name in cgroup mountinfo; do mount --bind $name /proc/$$/$name; done"
    script = "print(*tiles_and_threads(), on_a_thread()[1])"
    assert run_with_mounts(mounts, script).stdout == "1 1 1\n"
    assert run_with_mounts(mounts, script, OMP_NUM_THREADS="2").stdout == "2 2 2\n"


def test_a_cache_on_a_noexec_mount_says_so_once(tmp_path):
    done = run_with_mounts(
        f"mount -t tmpfs -o noexec,mode=700 none {tmp_path}",
        "tiles_and_threads()\nassert kt.softmax(np.ones(4, 'f'))[0] == 0.25",
        KINTILE_CACHE_DIR=str(tmp_path),
    )
    (warning,) = done.stderr.splitlines()
    assert f"'{tmp_path}/kernels', so each process compiles them again" in warning
    assert "mounted noexec; set KINTILE_CACHE_DIR" in warning


@pytest.mark.skipif(os.uname().machine != "x86_64", reason="needs an x86-64 build")
@pytest.mark.parametrize("hidden", ["", "f16c", "fma", "avx2", "bmi2", "movbe", "abm"])
def test_avx2_needs_all_that_its_code_may_use(hidden):
    processor = "Haswell" + (f",-{hidden}" if hidden else "")
    program = str(INSTALLED / "bin/autotune"), "--op", "softmax", "--machine", "host"
    done = run("qemu-x86_64", "-cpu", processor, *program, KINTILE_ISA="avx512")
    assert done.stderr.endswith("runs only sse2\n" if hidden else "runs only sse2, avx2\n")


def test_kintile_and_halide_may_lie_in_different_folders(tmp_path):
    """As after `pip install --target`, or in a venv over the system's packages."""
    ours, others = tmp_path / "ours", tmp_path / "others"
    shutil.copytree(INSTALLED, ours / "kintile")
    shutil.copytree(Path(kt.__file__).parent, ours / "kintile", dirs_exist_ok=True)
    shutil.copy(find_spec("_kintile_loader").origin, ours)
    others.mkdir()
    path = f"{ours}:{others}"
    program = sys.executable, "-S", shutil.which("autotune"), "--op", "softmax", "--mesh", "1x2"
    empty = str(tmp_path / "cache")
    without = run(*program, "--size", "i=8,j=8", PYTHONPATH=path, KINTILE_CACHE_DIR=empty)
    assert "pip install halide==21.0.0" in without.stderr

    for name in "halide", "numpy", "ml_dtypes":
        (others / name).symlink_to(Path(find_spec(name).origin).parent)
    found = run(*program, "--size", "i=8,j=8", PYTHONPATH=path, KINTILE_CACHE_DIR=empty)
    assert "utilisation" in found.stdout
    script = PRELUDE + "tiles_and_threads()\nprint(kt._core.__file__)"
    done = run(sys.executable, "-S", "-c", script, PYTHONPATH=path, KINTILE_CACHE_DIR=empty)
    assert done.stdout.startswith(str(ours)), done.stderr


def test_halide_is_loaded_only_to_compile_a_block_kernel(python, fresh_cache):
    script = """
def has_halide():
    return "libHalide" in open("/proc/self/maps").read()

kt.estimate(kt.kernels.softmax(), "host")
print(has_halide())
kt.softmax(np.ones(4, "f"))
print(has_halide())
"""
    assert python(script).stdout.split() == ["False", "True"]
    assert python(script).stdout.split() == ["False", "False"]
