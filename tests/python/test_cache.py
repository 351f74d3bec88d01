"""The kernel cache and the process: each case runs in processes of its own."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import kintile as kt
import pytest

SOFTMAX = "assert abs(kt.softmax(np.zeros((3, 40), 'f')) - 1 / 40).max() < 1e-7\n"
MATMUL = "assert (kt.matmul(np.ones((30, 40), 'f'), np.ones((40, 50), 'f')) == 40).all()\n"


def entries(cache):
    return {path.name: path.stat().st_ino for path in (cache / "kernels").iterdir()}


def scaled_by(constant):
    return f"""
(i,) = kt.dims("i")
x, y = kt.Input("x", i), kt.Func("y")
y[i] = x[i] * {constant}
assert kt.compile(kt.Algorithm("scale", [x], [y]))(np.ones(1, "f")) == {constant}
"""


def test_kernels_hit_in_any_order(python, fresh_cache):
    python(SOFTMAX + MATMUL)
    before = entries(fresh_cache)
    python(MATMUL + SOFTMAX)
    assert entries(fresh_cache) == before != {}


def test_the_key_is_the_content(python, fresh_cache):
    python(scaled_by(2.0))
    python(scaled_by(3.0))
    assert len(entries(fresh_cache)) == 2


@pytest.mark.skipif(os.uname().machine != "x86_64", reason="needs a second instruction set")
def test_another_instruction_set_misses_and_is_right(python, fresh_cache):
    python(SOFTMAX + MATMUL)
    before = len(entries(fresh_cache))
    python(SOFTMAX + MATMUL, KINTILE_ISA="sse2")
    assert len(entries(fresh_cache)) == 2 * before


@pytest.mark.parametrize(
    "damage",
    [
        lambda code: b"",
        lambda code: code[: len(code) // 2],
        lambda code: code[:4200] + b"\xcc" + code[4201:],
    ],
    ids=["emptied", "cut short", "changed"],
)
def test_a_damaged_entry_is_rebuilt(python, fresh_cache, damage):
    python(SOFTMAX)
    whole = {path: path.read_bytes() for path in (fresh_cache / "kernels").iterdir()}
    for path, code in whole.items():
        path.write_bytes(damage(code))
    python(SOFTMAX)
    assert all(path.read_bytes() != damage(code) for path, code in whole.items())


def test_a_default_schedule_is_kept_and_checked(python, fresh_cache):
    script = "print(kt.compile(kt.kernels.attention(), kt.Machine('dojo', mesh=(5, 5))).schedule)"
    first = python(script).stdout
    (entry,) = (fresh_cache / "defaults").iterdir()
    written = entry.stat().st_mtime_ns
    assert python(script).stdout == first
    assert entry.stat().st_mtime_ns == written
    text = entry.read_text()
    entry.write_text(text.replace('"size":', '"size":1').replace("1 ", "1"))
    assert entry.read_text() != text
    assert python(script).stdout == first
    assert entry.read_text() == text


def test_four_processes_fill_one_cache_and_one_is_killed(python, fresh_cache):
    script = "import kintile as kt, numpy as np\n" + MATMUL + SOFTMAX
    processes = [subprocess.Popen([sys.executable, "-c", script]) for _ in range(4)]
    while not list(fresh_cache.glob("kernels/*")) and processes[1].poll() is None:
        time.sleep(0.005)
    processes[0].kill()
    assert [process.wait(120) for process in processes][1:] == [0, 0, 0]
    assert python(MATMUL + SOFTMAX).stderr == ""
    assert not list(fresh_cache.rglob("*lock*"))


def test_a_folder_that_others_can_write_is_not_used(python, fresh_cache):
    fresh_cache.mkdir()
    fresh_cache.chmod(0o777)
    warnings = python(SOFTMAX + MATMUL).stderr.splitlines()
    assert len(warnings) == 1
    assert "others can write to it; using a temporary one" in warnings[0]
    assert list(fresh_cache.iterdir()) == []


def test_a_folder_that_cannot_be_made_is_not_used(python, tmp_path):
    (tmp_path / "file").touch()
    (tmp_path / "temporary").mkdir()
    done = python(
        SOFTMAX + MATMUL,
        KINTILE_CACHE_DIR=str(tmp_path / "file/cache"),
        TMPDIR=str(tmp_path / "temporary"),
    )
    assert done.stderr.count("it cannot be created") == 1
    assert list((tmp_path / "temporary").iterdir()) == []


def test_without_a_linker_kernels_are_compiled_in_memory(python, fresh_cache):
    (warning,) = python(SOFTMAX + MATMUL, PATH="/nonexistent").stderr.splitlines()
    assert "each process compiles them again: the linker `cc` is missing" in warning
    assert entries(fresh_cache) == {}


def test_decoding_compiles_a_handful_of_kernels_and_never_tunes(python, fresh_cache):
    decode = """
q, k = np.ones((1, 8, 1, 64), "f"), np.ones((1, 2, 300, 64), "f")
for length in range(1, {}):
    assert abs(kt.attention(q, k[:, :, :length], k[:, :, :length]) - 1).max() < 1e-5
"""
    python(decode.format(2))
    for_one_length = len(entries(fresh_cache))
    python(decode.format(301))
    assert len(entries(fresh_cache)) <= for_one_length + 4 <= 12
    assert list(fresh_cache.glob("schedules/*")) == []


def test_four_threads_call_a_cold_kernel(python, fresh_cache):
    python("""
from concurrent.futures import ThreadPoolExecutor
kernel = kt.compile(kt.kernels.matmul())
def call(n):
    return kernel(np.full((1, 200, 200), n, "f"), np.ones((1, 200, 200), "f")).mean()
with ThreadPoolExecutor(4) as pool:
    assert list(pool.map(call, range(16))) == [200 * n for n in range(16)]
""")


def test_the_gil_is_released(python):
    python("""
import sys, threading
x = np.ones((600, 600), "f")
kt.matmul(x, x)
sys.setswitchinterval(1000)
inside, seen, go = [False], [], threading.Event()
watcher = threading.Thread(target=lambda: (go.wait(), seen.append(inside[0])))
watcher.start()
inside[0] = True
go.set()
for _ in range(200):
    if not seen:
        kt.matmul(x, x)
inside[0] = False
watcher.join()
assert seen == [True]
""")


def test_a_forked_child_calls_warm_and_cold_kernels(python):
    python(f"""
import os
x = np.ones((400, 400), "f")
kt.matmul(x, x)
if os.fork() == 0:
    {SOFTMAX}
    os._exit(0 if (kt.matmul(x, x) == 400).all() else 1)
assert os.wait()[1] == 0
""")


def test_25_tiles_on_one_cpu(python):
    python(
        """
x = np.ones((100, 100), "f")
schedule = kt.schedules.summa_25d(kt.kernels.matmul())
assert (kt.matmul(x, x, machine=kt.Machine("host", (5, 5)), schedule=schedule) == 100).all()
assert kt.Machine("host").mesh == (1, 1)
""",
        OMP_NUM_THREADS="1",
    )


def test_pytorch_is_not_imported_but_shares_its_threads(python):
    python(f"""
import sys
{MATMUL}
assert "torch" not in sys.modules
import torch
torch.set_num_threads(3)
assert kt.Machine("host").mesh == (1, 3)
assert kt.matmul(torch.ones(300, 300), torch.ones(300, 300)).mean() == 300
""")


def test_long_attention_needs_little_memory(python):
    python(
        """
import resource
from formulas import normal, textbook_attention
kernel = kt.compile(textbook_attention())
q, k, v, out = (normal(16384, 64, seed=seed) for seed in range(4))
before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
kernel(q, k, v, out=out)
assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before < 100_000
weights = np.exp(k.astype("d") @ q[-1] / 8)
assert abs(out[-1] - weights @ v / weights.sum()).max() < 1e-5
""",
        PYTHONPATH=os.pathsep.join([os.path.dirname(__file__), *sys.path]),
    )


@pytest.mark.parametrize(
    "work",
    [
        "kt.attention(*[np.ones((4_000_000, 8), 'f')] * 3)",
        "kt.autotune(kt.kernels.attention(), kt.Machine('dojo'), exhaustive=True)",
        "kt.reference(kt.kernels.matmul())(*[np.ones((1, 4000, 4000), 'f')] * 2)",
    ],
    ids=["kernel", "tuner", "reference"],
)
def test_ctrl_c_stops_python(work):
    script = f"""
import kintile as kt, numpy as np
try:
    print(flush=True)
    {work}
except KeyboardInterrupt:
    exit(7)
"""
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        time.sleep(1)
        process.send_signal(signal.SIGINT)
        try:
            assert process.wait(30) == 7
        finally:
            process.kill()


def test_another_version_misses(python, fresh_cache, tmp_path):
    library = Path(kt._core.__file__).parent / "lib/libkintile.so"
    own, other = (
        b"\0" + text.encode() + b"\0" for text in (kt.__version__, "9" + kt.__version__[1:])
    )
    (tmp_path / library.name).write_bytes(library.read_bytes().replace(own, other))
    (tmp_path / "libkintile_codegen.so").symlink_to(library.with_name("libkintile_codegen.so"))
    python(SOFTMAX)
    before = len(entries(fresh_cache))
    python(SOFTMAX + "assert kt.__version__[0] == '9'", LD_PRELOAD=str(tmp_path / library.name))
    assert len(entries(fresh_cache)) == 2 * before
