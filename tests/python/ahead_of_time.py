"""Compiles emitted modules for a GPU that is not there, and tells what their kernels need.

It must run in a process where Triton does not interpret:
    python ahead_of_time.py ARCHITECTURE < [[path, [[shape, type], ...], params], ...]
"""

import json
import re
import subprocess
import sys
import tempfile
from types import SimpleNamespace

import torch
import triton
from emitted import imported
from triton.backends.compiler import GPUTarget

# Each with the shared memory of a block, and the mark of its tensor cores.
TARGETS = {
    "sm_80": (GPUTarget("cuda", 80, 32), 166_912, "mma.sync"),
    "sm_90": (GPUTarget("cuda", 90, 32), 232_448, "mma.sync|wgmma.mma_async"),
    "gfx942": (GPUTarget("hip", "gfx942", 64), 65_536, "v_mfma"),
}


def pretend(architecture):
    target, room, _ = TARGETS[architecture]
    triton.runtime.driver.set_active(
        SimpleNamespace(
            get_current_target=lambda: target,
            get_current_device=lambda: 0,
            get_current_stream=lambda device: 0,
            utils=SimpleNamespace(get_device_properties=lambda device: {"max_shared_mem": room}),
        )
    )


def registers_and_spills(kernel):
    """The second is the bytes of a thread's stack."""
    if "amdgcn" in kernel.asm:
        text, pattern = kernel.asm["amdgcn"], r"(?s); NumVgprs: (\d+).*?; ScratchSize: (\d+)"
    else:
        with tempfile.NamedTemporaryFile() as file:
            file.write(kernel.asm["cubin"])
            file.flush()
            command = [triton.knobs.nvidia.cuobjdump.path, "--dump-resource-usage", file.name]
            text = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        pattern = r"REG:(\d+) STACK:(\d+)"
    return map(int, re.search(pattern, text).groups())


def describe(kernel, architecture):
    _, room, mark = TARGETS[architecture]
    code = kernel.asm.get("ptx") or kernel.asm["amdgcn"]
    registers, spilled = registers_and_spills(kernel)
    return {
        "name": kernel.name,
        "shared": kernel.metadata.shared,
        "fits": kernel.metadata.shared <= room,
        "registers": registers,
        "spilled": spilled,
        "tensor_cores": sorted(set(re.findall(mark, code))),
        "narrow_loads": bool(re.search(r"ld\.global\.[bu]16", code)),
        "tma": "cp.async.bulk.tensor" in code,
    }


def compiled(path, arguments, params, architecture):
    inputs = [
        torch.empty(shape, dtype=getattr(torch, kind), device="meta") for shape, kind in arguments
    ]
    return [describe(x, architecture) for x in imported(path)._call.compile(inputs, params)]


if __name__ == "__main__":
    pretend(sys.argv[1])
    json.dump([compiled(*job, sys.argv[1]) for job in json.load(sys.stdin)], sys.stdout)
