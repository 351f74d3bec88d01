"""What a back end gets is enough to run a kernel without Kintile."""

import ctypes
import itertools
import json
import re
import subprocess

import kintile as kt
import numpy as np
import pytest
from formulas import assert_close, normal, textbook_attention


def instructions(code):
    for instruction in code:
        yield instruction
        yield from instructions(instruction.get("body", []))


@pytest.mark.parametrize(
    ("target", "triple", "multiply_add"),
    [
        ("x86-64", "x86_64", r"vfmadd\d+ps.*ymm"),
        ("avx512", "x86_64", r"vfmadd\d+ps.*zmm"),
        ("aarch64", "aarch64", r"fmla\s+v\d+\.4s"),
        ("riscv64", "riscv64", r"vfm(acc|add)\.v[vf]"),
    ],
)
def test_every_kernel_has_ir_and_vector_assembly(tmp_path, mesh, target, triple, multiply_add):
    algorithm = textbook_attention(lambda s, i, j: kt.select(j <= i, kt.tanh(s), -kt.inf))
    kt.emit(
        algorithm,
        mesh,
        kt.schedules.ring(algorithm),
        {"d": 64, "e": 64},
        folder=tmp_path,
        target=target,
    )
    program = json.loads((tmp_path / "program.json").read_text())
    assert (program["format"], program["version"]) == ("kintile-program", 1)
    code = list(instructions(program["stages"][0]["code"]))
    assert [step["tensor"] for step in code if step.get("shifts")] == [1, 2]
    assert sum(step.get("contraction", False) for step in code) == 2
    for step in (step for step in code if step["op"] == "compute"):
        name = step["call"]["kernel"]
        assert f'target triple = "{triple}' in (tmp_path / f"{name}.ll").read_text()
        assembly = (tmp_path / f"{name}.s").read_text()
        assert f"\n{name}:" in assembly
        assert not step["contraction"] or re.search(multiply_add, assembly)


class Tile:
    """Follows docs/back-ends.md, for a Program with no rotation, combine or param."""

    def __init__(self, stage, library, tensors):
        self.stage, self.library, self.tensors = stage, library, tensors
        self.sram = np.full(stage["sram_bytes"] // 4, np.nan, "f")
        self.origins, self.views = {}, {}

    def run(self, code, box):
        for step in code:
            getattr(self, step["op"])(step, box)

    def loop(self, step, box):
        begin, end = box[step["var"]]
        for start in range(begin, end, step["block"]):
            inner = [*box]
            inner[step["var"]] = start, min(start + step["block"], end)
            self.run(step["body"], inner)

    def alloc(self, step, box):
        buffer = self.stage["buffers"][step["buffer"]]
        ranges = [box[axis["terms"][0][0]] for axis in buffer["axes"]]
        strides = [4 * stride for stride in buffer["strides"]]
        view = np.ndarray(
            [end - begin for begin, end in ranges], "f", self.sram, buffer["offset"], strides
        )
        before = sum(begin * stride for (begin, _), stride in zip(ranges, strides, strict=True))
        self.views[step["buffer"]], self.origins[step["buffer"]] = view, view.ctypes.data - before

    def window(self, step, box):
        variables = [form["terms"][0][0] for form in step["index"]]
        view = self.tensors[step["tensor"]][tuple(slice(*box[var]) for var in variables)]
        axes = self.stage["buffers"][step["buffer"]]["axes"]
        return view.transpose([variables.index(axis["terms"][0][0]) for axis in axes])

    def load(self, step, box):
        self.views[step["buffer"]][...] = self.window(step, box)

    def store(self, step, box):
        self.window(step, box)[...] = self.views[step["buffer"]]

    def compute(self, step, box):
        call = step["call"]
        words = np.array(call["words"])
        words[:3] = [1 if var is None else box[var][1] - box[var][0] for var in call["dims"]]
        is_first = all(box[var][0] == 0 for var in step["reduced"])
        words[3] = step["start"] == "fresh" or (step["start"] == "first_block" and is_first)
        for place in itertools.product(*(range(*box[var]) for var in call["outer_kept"])):
            corner = {var: begin for var, (begin, _) in enumerate(box)} | dict(
                zip(call["outer_kept"], place, strict=True)
            )
            for at, address in enumerate(call["addresses"]):
                steps = sum(corner[var] * size for var, size in address["steps"])
                words[10 + 4 * at] = self.origins[address["origin"]] + address["offset"] + steps
            self.library[call["kernel"]](ctypes.c_void_p(words.ctypes.data))


def test_the_files_alone_compute_a_product(tmp_path):
    matmul = kt.kernels.matmul()
    schedule = kt.Schedule(matmul).distribute("i", kt.Rows).distribute("j", kt.Cols).tile("k", 16)
    sizes = {"b": 2, "i": 37, "j": 50, "k": 41}
    kt.emit(matmul, kt.Machine("dojo", (2, 3)), schedule, sizes, "f32", folder=tmp_path)
    subprocess.run(["cc", "-shared", "-o", tmp_path / "all.so", *tmp_path.glob("*.s")], check=True)
    (stage,) = json.loads((tmp_path / "program.json").read_text())["stages"]
    a, b, c = normal(2, 37, 41), normal(2, 41, 50), np.full((2, 37, 50), np.nan, "f")
    for tile in stage["tiles"]:
        for share in tile["shares"]:
            Tile(stage, ctypes.CDLL(tmp_path / "all.so"), [a, b, c]).run(stage["code"], share)
    assert_close(c, a.astype("d") @ b)


def test_the_program_emits_its_winner(autotune, tmp_path, fresh_cache):
    flags = ["--op", "softmax", "--mesh", "1x2", "--size", "i=8,j=64"]
    autotune(*flags, "--out", tmp_path, "--emit", "RISCV64")
    program, schedule = (
        json.loads((tmp_path / f"{name}.json").read_text()) for name in ("program", "schedule")
    )
    assert program["schedule"] == schedule["calls"]
    assert "vsetvli" in (tmp_path / "kintile_block_0.s").read_text()
    refusal = autotune(*flags, "--out", tmp_path, "--emit", "z80", status=2).stderr
    assert "unknown target 'z80'; the targets are aarch64, aarch64-bf16, aarch64-dot, " in refusal
    assert "--emit requires --out" in autotune(*flags, "--emit", "aarch64", status=2).stderr
