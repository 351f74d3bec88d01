"""Builds exported C as its users do, and calls it: through ctypes, or from a C program."""

import ctypes
import platform
import subprocess
import tempfile
from pathlib import Path

import kintile as kt
import numpy as np
import pytest

NATIVE = "x86-64" if platform.machine() == "x86_64" else "aarch64"
FLAGS = ["-O2", "-fopenmp", "-Wall", "-Wextra", "-Werror"]
# Bytes around each array, which a stray read would turn into NaN and a stray write would change.
MARGIN = 256


NEEDED_FLAGS = {
    "avx512": ["avx512vl"],
    "icelake": ["avx512_vnni", "avx512_vbmi2"],
    "zen4": ["avx512_bf16", "sse4a"],
    "amx": ["avx512_vnni", "avx512_vbmi2"],
}
EMULATED_AMX = [
    "-DKINTILE_AMX_H",
    "-Dkt_request_tiles()=1",
    "-D__builtin_cpu_supports(feature)=1",
    Path(__file__).with_name("amx_emulator.c"),
]


def toolchain(target):
    """The commands that build and that run a program for a target. It may skip the test."""
    flags = Path("/proc/cpuinfo").read_text().split()
    if missing := set(NEEDED_FLAGS.get(target, [])) - set(flags):
        pytest.skip(f"this processor has no {min(missing)}")
    if target == NATIVE or target in NEEDED_FLAGS:
        return ["cc", *(EMULATED_AMX if target == "amx" and "amx_tile" not in flags else [])], []
    family = "x86_64" if target == "x86-64" else target.partition("-")[0]
    cpu = "rv64,v=true,vlen=128,vext_spec=v1.0" if target == "riscv64" else "max"
    triple = f"{family}-linux-gnu"
    return [f"{triple}-gcc"], [f"qemu-{family}", "-L", f"/usr/{triple}", "-cpu", cpu]


def size_arguments(algorithm, inputs):
    sizes = {}
    for tensor, array in zip(algorithm.inputs, inputs, strict=True):
        sizes |= {dim.name: size for dim, size in zip(tensor.dims, array.shape, strict=True)}
    return sizes


def build(folder, *arguments, compiler=("cc",)):
    sources = sorted(path for path in Path(folder).iterdir() if path.suffix in (".c", ".s"))
    done = subprocess.run(
        [*compiler, *FLAGS, *arguments, *sources, "-lm"],
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stderr[:3000]


class Exported:
    def __init__(self, algorithm, machine=None, schedule=None, sizes=None, dtype="f32"):
        self.algorithm = algorithm
        with tempfile.TemporaryDirectory() as folder:
            machine = machine or kt.Machine("host", (1, 2))
            kt.emit(algorithm, machine, schedule, sizes, dtype, folder=folder, target=NATIVE)
            (source,) = Path(folder).glob("*.c")
            self.name, self.source = source.stem, source.read_text()
            build(folder, "-shared", "-fPIC", "-o", f"{folder}/kernel.so")
            self.library = ctypes.CDLL(f"{folder}/kernel.so")

    def status(self, arrays, sizes, params=(), threads=3):
        before = self.library.omp_get_max_threads()
        self.library.omp_set_num_threads(threads)
        try:
            return self.library[self.name](
                *(ctypes.c_void_p(array.ctypes.data) for array in arrays),
                *map(ctypes.c_int64, sizes),
                *map(ctypes.c_float, params),
            )
        finally:
            self.library.omp_set_num_threads(before)

    def run(self, inputs, results, params=(), threads=3):
        """`results` are each output's shape and type. Returns the status and the outputs."""
        layouts = [(x.shape, x.dtype) for x in inputs] + list(results)
        lengths = [int(np.prod(shape)) * np.dtype(dtype).itemsize for shape, dtype in layouts]
        memory = [np.full(length + 2 * MARGIN, 0xFF, np.uint8) for length in lengths]
        arrays = [
            np.ndarray(shape, dtype, block, MARGIN)
            for block, (shape, dtype) in zip(memory, layouts, strict=True)
        ]
        for array, values in zip(arrays, inputs, strict=False):
            array[...] = values
        sizes = size_arguments(self.algorithm, inputs).values()
        status = self.status(arrays, sizes, params, threads)
        for block in memory:
            assert (np.append(block[:MARGIN], block[-MARGIN:]) == 0xFF).all(), "stray write"
        return status, arrays[len(inputs) :]

    def __call__(self, *inputs, like, params=(), threads=3):
        """`like` has the outputs' shapes. Floats come back in the type of the first float input."""
        real = next((x.dtype for x in inputs if x.dtype.kind not in "ib"), np.dtype("f"))
        results = [(x.shape, x.dtype if x.dtype.kind in "ib" else real) for x in like]
        status, outputs = self.run(inputs, results, params, threads)
        assert status == 0, f"the exported kernel returned {status}"
        return outputs


def run_from_c(folder, algorithm, inputs, shapes, params, compiler, launcher):
    """Builds a program around the kernel in `folder`. All outputs are f32."""
    arrays = [*inputs, *(np.empty(shape, "f") for shape in shapes)]
    arguments = [f"arrays[{at}]" for at in range(len(arrays))]
    arguments += map(str, [*size_arguments(algorithm, inputs).values(), *params])
    (folder / "main.c").write_text(f"""
#include <stdio.h>
#include <stdlib.h>
#include "{algorithm.name}.h"
int main(void) {{
  const size_t bytes[] = {{{", ".join(str(array.nbytes) for array in arrays)}}};
  void* arrays[{len(arrays)}];
  for (int at = 0; at < {len(arrays)}; ++at) arrays[at] = malloc(bytes[at]);
  for (int at = 0; at < {len(inputs)}; ++at)
    if (fread(arrays[at], 1, bytes[at], stdin) != bytes[at]) return 100;
  const int status = {algorithm.name}({", ".join(arguments)});
  for (int at = {len(inputs)}; at < {len(arrays)}; ++at) fwrite(arrays[at], 1, bytes[at], stdout);
  return status;
}}
""")
    build(folder, "-o", folder / "main", compiler=compiler)
    data = b"".join(np.ascontiguousarray(array).tobytes() for array in inputs)
    done = subprocess.run(
        [*launcher, folder / "main"], input=data, capture_output=True, timeout=300, check=False
    )
    assert not done.stderr, done.stderr
    ends = np.cumsum([np.prod(shape, dtype=int) for shape in shapes])
    parts = np.split(np.frombuffer(done.stdout, "f"), ends[:-1])
    return done.returncode, [part.reshape(shape) for part, shape in zip(parts, shapes, strict=True)]
