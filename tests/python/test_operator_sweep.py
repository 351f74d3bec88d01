"""A slice of scripts/sweep-operators, and proof that it sees what it looks for."""

import os
import subprocess
import sys
from pathlib import Path

SLICE = """
    cumsum div.floor_rounding index_add index_put linalg.solve masked.amax roll slice_scatter
    nn.functional.conv2d nn.functional.max_pool2d nn.functional.scaled_dot_product_attention
"""

FAULTY = """
import os, signal, sys, time, torch
import sweep_operators

@torch._dynamo.register_backend
def faulty(module, _):
    def run(*inputs):
        if "torch.exp" in module.code:
            os.kill(os.getpid(), signal.SIGSEGV)
        if "torch.cos" in module.code:
            time.sleep(600)
        factor = 1.001 if "torch.sin" in module.code else 1
        return [result * factor for result in module(*inputs)]
    return run

sys.exit(sweep_operators.main())
"""


def sweep(*arguments):
    folder = Path(__file__).parent
    return subprocess.run(
        [sys.executable, *arguments],
        cwd=folder,
        env={**os.environ, "PYTHONPATH": str(folder)},
        capture_output=True,
        text=True,
        timeout=900,
        check=False,
    )


def test_a_slice_of_the_database_is_right():
    done = sweep("sweep_operators.py", "--verbose", *SLICE.split())
    assert done.returncode == 0, done.stdout + done.stderr
    assert "cumsum: right" in done.stdout
    assert "linalg.solve: left to PyTorch" in done.stdout


def test_a_wrong_value_a_crash_and_a_hang_are_each_reported():
    options = "--backend", "faulty", "--timeout", "8", "--types", "float32", "--verbose"
    done = sweep("-c", FAULTY, *options, "exp", "cos", "sin", "tanh")
    assert done.returncode == 1, done.stderr
    for line in "ended with status -11", "no answer in 8.0 s", "sin: wrong", "tanh: right":
        assert line in done.stdout
