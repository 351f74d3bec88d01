"""What ranks do before their first call: `mpiexec -n N python starting_ranks.py SCENARIO ...`."""

import ctypes
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import kintile as kt
import numpy as np

IS_ODD = os.environ["PMI_RANK"] == "1"


def call():
    x = np.ones((300, 300), "f")
    assert (kt.matmul(x, x, machine=kt.Machine("mpi")) == 300).all()


def fault(kind, asks=""):
    if asks:
        kt.mpi_rank()
    if IS_ODD and kind == "exception":
        raise KeyError("of its own")
    if IS_ODD and kind == "at once":
        print("rank 1 runs no exit handler", file=sys.stderr, flush=True)
        os._exit(1)
    if IS_ODD:
        sys.exit(int(kind))
    call()


def asks_alone(folder, calls=""):
    answer = Path(folder, "answer")
    if IS_ODD:
        answer.write_text(f"{kt.mpi_rank()} of {kt.mpi_size()}")
    while not answer.exists():
        time.sleep(0.01)
    if calls:
        call()


def has_children():
    """They inherit the launcher's variables, and some its socket, but are not ranks."""
    for inherits in False, True:
        subprocess.run([sys.executable, "-c", "import kintile"], close_fds=not inherits, check=True)
    if os.fork() == 0:
        sys.exit(1)
    os.wait()
    call()


def starts_mpi_itself(level):
    mpi = ctypes.CDLL(str(Path(kt._core.__file__).parent / "lib/libkintile_mpi.so"))
    mpi.MPI_Init_thread(None, None, int(level), ctypes.byref(ctypes.c_int()))
    with ThreadPoolExecutor(1) as pool:
        for _ in "before", "after":
            os.write(1, f"{pool.submit(call).exception()}\n".encode())
            call()
    mpi.MPI_Finalize()


globals()[sys.argv[1]](*sys.argv[2:])
