"""Whole kernels as C: any sizes, any threads, four targets, and a code for each failure."""

import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import formulas
import kintile as kt
import ml_dtypes
import numpy as np
import pytest
import torch
from drawn.check import as_list, draw_scheduled, gain_of
from exported import NATIVE, Exported, build, run_from_c, size_arguments, toolchain
from formulas import assert_close, normal, one_func

BAD_SIZES, BAD_INDEX, NO_MEMORY, BAD_CPU = 1, 2, 3, 4
CAUSAL = kt.kernels.attention(causal=True)
CHOSEN_FOR = dict(h=4, g=2, i=512, j=512, d=64)


def qkv(b, h, g, i, j, d, e):
    return normal(b, h, i, d), normal(b, g, j, d, seed=1), normal(b, g, j, e, seed=2)


def causal_gradients(q, k, v, weights):
    tensors = [torch.tensor(x, dtype=torch.float64, requires_grad=True) for x in (q, k, v)]
    query, keys, values = tensors
    keys, values = (x.repeat_interleave(q.shape[1] // k.shape[1], 1) for x in (keys, values))
    visible = torch.ones(q.shape[2], k.shape[2], dtype=torch.bool).tril()
    scores = (query @ keys.mT * q.shape[-1] ** -0.5).masked_fill(~visible, -torch.inf)
    (scores.softmax(-1) @ values).backward(torch.tensor(weights).double())
    return [x.grad.numpy() for x in tensors]


def lse():
    i, j = kt.dims("i j")
    x, m, y = kt.Input("x", i, j), kt.Func("m"), kt.Func("y")
    m[i] = kt.max(j, x[i, j])
    y[i] = m[i] + kt.log(kt.sum(j, kt.exp(x[i, j] - m[i])))
    return kt.Algorithm("lse", [x], [y])


def embedded_window():
    """A gather, a stage, a param, and a mask with both bounds."""
    t, w, d = kt.dims("t w d")
    table, ids = kt.Input("table", w, d), kt.Input("ids", t, dtype="int64")
    x, y, u = kt.Func("x"), kt.Func("y"), kt.Dim("u", size=t.size)
    x[t, d] = kt.tanh(table[ids[t], d] * kt.Param("gain"))
    y[t, d] = kt.sum(u, kt.select(kt.abs(t - u) < 9, x[u, d], 0)) / d.size
    return kt.Algorithm("embedded_window", [table, ids], [y])


def problem_for(name):
    if name == "attention":
        arrays = qkv(2, 6, 2, 75, 91, 24, 19)
        return CAUSAL, CHOSEN_FOR, arrays, [formulas.attention(*arrays, causal=True)], []
    if name == "gradient":
        arrays = [*qkv(1, 6, 2, 70, 85, 20, 13), normal(1, 6, 70, 13, seed=3)]
        return kt.grad(CAUSAL), CHOSEN_FOR, arrays, causal_gradients(*arrays), []
    table, ids = normal(11, 37), np.arange(53) * 7 % 11
    near = abs(np.arange(53)[:, None] - np.arange(53)) < 9
    return embedded_window(), {}, [table, ids], [near @ np.tanh(table[ids] * 0.5) / 37], [0.5]


@pytest.mark.parametrize("target", ["x86-64", "avx512", "aarch64", "riscv64"])
@pytest.mark.parametrize("name", ["attention", "gradient", "own"])
def test_a_c_program_gets_the_right_values(tmp_path, target, name):
    compiler, launcher = toolchain(target)
    algorithm, sizes, arrays, wanted, params = problem_for(name)
    kt.emit(
        algorithm, kt.Machine("host", (1, 2)), None, sizes, "f32", folder=tmp_path, target=target
    )
    shapes = [array.shape for array in wanted]
    status, found = run_from_c(tmp_path, algorithm, arrays, shapes, params, compiler, launcher)
    assert status == 0
    for ours, exact in zip(found, wanted, strict=True):
        assert_close(ours, exact)


@pytest.mark.parametrize("target", ["aarch64", "riscv64"])
@pytest.mark.parametrize("dtype", ["bf16", "f16"])
def test_other_targets_take_narrow_floats_and_every_function(tmp_path, target, dtype):
    (i,) = kt.dims("i")
    x, n = kt.Input("x", i, dtype=dtype), kt.Input("n", i, dtype="int64")
    value = kt.sin(x[i]) + kt.cos(x[i]) + kt.erf(x[i]) + kt.log(kt.abs(x[i]) + 1) + x[i] % 0.75
    value += kt.floor(x[i]) + kt.sqrt(kt.abs(x[i])) + n[i] // 7 + kt.cast(x[i] / 3, dtype)
    algorithm = one_func("functions", [x, n], i, kt.cast(value, "f32"))
    kt.emit(algorithm, kt.Machine("host"), None, {}, "f32", folder=tmp_path, target=target)
    narrow = ml_dtypes.bfloat16 if dtype == "bf16" else np.float16
    arrays = [normal(101).astype(narrow), np.arange(101) - 50]
    status, (found,) = run_from_c(tmp_path, algorithm, arrays, [(101,)], [], *toolchain(target))
    real = torch.tensor(arrays[0].astype("d"))
    wanted = real.sin() + real.cos() + real.erf() + real.abs().log1p() + real % 0.75
    wanted = (wanted + real.floor() + real.abs().sqrt()).numpy() + arrays[1] // 7
    assert status == 0
    assert_close(found, wanted + (arrays[0].astype("f") / 3).astype(narrow).astype("d"))


@pytest.mark.parametrize("target", ["aarch64", "riscv64"])
def test_other_targets_convert_every_f16(tmp_path, target, capfd):
    (i,) = kt.dims("i")
    half, wide = kt.Input("half", i, dtype="f16"), kt.Input("wide", i, dtype="f32")
    widened, rounded = kt.Func("widened"), kt.Func("rounded")
    widened[i] = kt.cast(half[i], "f32")
    rounded[i] = kt.cast(kt.cast(wide[i], "f16"), "f32")
    algorithm = kt.Algorithm("halves", [half, wide], [widened, rounded])
    kt.emit(algorithm, kt.Machine("host"), None, {}, "f32", folder=tmp_path, target=target)
    assert capfd.readouterr().err == ""
    halves = np.arange(2**16, dtype="u2").view("e").repeat(3)
    with np.errstate(all="ignore"):
        # Each midpoint between neighbours, and the floats on both sides of it.
        middles = (halves.astype("f") + np.roll(halves, -3).astype("f")) / 2
        middles[np.isinf(middles)] = 65520
        wides = (middles.view("i4") + np.tile([-1, 0, 1], 2**16).astype("i4")).view("f")
        wanted = [halves.astype("f"), wides.astype("e").astype("f")]
    shapes = [halves.shape] * 2
    status, found = run_from_c(tmp_path, algorithm, [halves, wides], shapes, [], *toolchain(target))
    assert status == 0
    np.testing.assert_array_equal(found, wanted)


def test_riscv_kernels_refuse_another_length_of_vector(tmp_path):
    kt.emit(lse(), kt.Machine("host"), folder=tmp_path, target="riscv64")
    compiler, launcher = toolchain("riscv64")
    launcher[-1] = launcher[-1].replace("128", "256")
    assert (
        run_from_c(tmp_path, lse(), [normal(3, 40)], [(3,)], [], compiler, launcher)[0] == BAD_CPU
    )


@pytest.fixture(scope="module")
def causal():
    schedule = kt.Schedule(CAUSAL).distribute(["b", "h", "i"], kt.Tiles).tile("i", 64).tile("j", 96)
    return Exported(CAUSAL, schedule=schedule, sizes=CHOSEN_FOR)


@pytest.mark.parametrize("threads", [1, 2, 5, 16])
@pytest.mark.parametrize(
    "shape",
    [
        (1, 1, 1, 1, 1, 1, 1),
        (2, 6, 2, 301, 417, 24, 40),
        (3, 4, 4, 1, 200, 80, 7),
        (1, 5, 1, 260, 3, 2, 65),
    ],
)
def test_one_export_takes_any_sizes_and_threads(causal, shape, threads):
    wanted = formulas.attention(*qkv(*shape), causal=True)
    assert_close(causal(*qkv(*shape), like=[wanted], threads=threads)[0], wanted)


def test_empty_dims(causal):
    for shape, value in [
        ((1, 2, 1, 5, 0, 4, 3), 0),
        ((0, 2, 1, 5, 6, 4, 3), 0),
        ((1, 2, 1, 5, 6, 0, 3), 1),
    ]:
        q, k, v = qkv(*shape)
        wanted = np.full((*q.shape[:3], 3), value, "f")
        assert_close(causal(q, k, np.ones_like(v), like=[wanted])[0], wanted)
    rows = Exported(lse(), schedule=kt.Schedule(lse()).distribute("j", kt.Tiles).tile("j", 16))
    assert rows(normal(2, 0), like=[np.zeros(2)])[0].tolist() == [-np.inf] * 2


@pytest.mark.parametrize("seed", range(8))
def test_drawn_programs_with_an_empty_dim_agree_with_the_library(seed):
    case = draw_scheduled(seed, "kt.Machine('host', (2, 2))")
    built = case.build()
    kernel = Exported(built.algorithm, built.machine, built.schedule, case.call_sizes())
    indexed = {tensor.into for tensor in case.inputs.values()}
    # Exported code refuses a read of an empty dim's last element, even within an empty sum.
    indexed |= set(re.findall(r"(\w+)\.size - 1[,\]]", case.source()))
    for dim in sorted(set(case.call_sizes()) - indexed):
        emptied = replace(case, sizes={**case.sizes, dim: 0})
        try:
            arrays = emptied.build().arrays
            wanted = as_list(kt.compile(built.algorithm)(*arrays))
        except (ValueError, IndexError):
            continue
        for ours, theirs in zip(
            kernel(*arrays, like=wanted, params=gain_of(case)), wanted, strict=True
        ):
            np.testing.assert_allclose(ours, theirs, 1e-4, 1e-4, err_msg=emptied.source())


def test_the_schedule_names_the_loops_and_the_mask_bounds_them(causal):
    loops = re.findall(r"for \(int64_t (\w+)_step = ([^;]*); ([^;]*);", causal.source)
    assert [name for name, _, _ in loops] == ["b", "h_outer", "h_inner", "i", "j"]
    assert "j_masked" in loops[-1][2]
    assert "j_masked = kt_min(j, i_end);" in causal.source
    assert "continue" not in causal.source


@pytest.mark.parametrize("dataflow", ["flash_decode", "flat", "ring"])
@pytest.mark.parametrize("threads", [1, 6])
def test_tiles_reduce_and_rotate(dataflow, threads):
    schedule = getattr(kt.schedules, dataflow)(CAUSAL)
    kernel = Exported(CAUSAL, kt.Machine("host", (2, 2)), schedule, CHOSEN_FOR)
    for shape in (2, 4, 2, 150, 333, 12, 9), (1, 1, 1, 2, 3, 4, 5):
        wanted = formulas.attention(*qkv(*shape), causal=True)
        assert_close(kernel(*qkv(*shape), like=[wanted], threads=threads)[0], wanted)


def test_a_strided_padded_convolution_and_its_gradient():
    conv = kt.kernels.conv2d(stride=2, padding=1)
    image, filters = (
        torch.randn(shape, dtype=torch.float64, requires_grad=True)
        for shape in [(2, 3, 13, 18), (5, 3, 4, 3)]
    )
    result = torch.nn.functional.conv2d(image, filters, stride=2, padding=1)
    weights = torch.randn_like(result)
    wanted = [x.numpy() for x in torch.autograd.grad(result, [image, filters], weights)]
    arrays = [x.detach().float().numpy() for x in (image, filters, weights)]
    assert_close(Exported(conv)(*arrays[:2], like=[arrays[2]])[0], result.detach().numpy())
    gradient = Exported(kt.grad(conv))
    for ours, exact in zip(gradient(*arrays, like=wanted), wanted, strict=True):
        assert_close(ours, exact)
    arrays[2] = arrays[2][:, :, 1:]
    assert gradient.run(arrays, [(x.shape, "f") for x in wanted])[0] == BAD_SIZES


@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16, np.float16])
def test_a_scatter(dtype):
    t, w, d = kt.dims("t w d")
    rows, ids, table = (
        kt.Input("rows", t, d),
        kt.Input("ids", t, dtype="int64"),
        kt.Input("table", w, d),
    )
    value = table[w, d] + kt.scatter_add(t, w, ids[t], rows[t, d])
    kernel = Exported(
        one_func("added", [rows, ids, table], (w, d), value), dtype=np.dtype(dtype).name
    )
    arrays = [normal(70, 19).astype(dtype), np.arange(70) * 5 % 13, np.zeros((13, 19), dtype)]
    wanted = np.zeros((13, 19))
    np.add.at(wanted, arrays[1], arrays[0].astype("d"))
    assert_close(
        kernel(*arrays, like=[wanted])[0].astype("d"),
        wanted,
        max(float(ml_dtypes.finfo(dtype).eps), 2e-5),
    )


def test_formulas_of_sizes_and_params_mean_what_they_do_in_the_library():
    i, j = kt.dims("i j")
    x, p, n = kt.Input("x", i, j), kt.Param("p"), j.size
    values = [
        p // 0.3,
        -p % 0.3,
        kt.cast(p / 7, "bf16"),
        kt.cast(p * 1e-7, "f16"),
        kt.cast(p * 3e5, "f16"),
    ]
    values += [kt.cast(p * 1e12, "int32"), -n // 4, -n % 4, n // (n - n), kt.random(n, n * n)]
    values += [kt.maximum(p, n), kt.select(n % 2 == 1, kt.erf(p), kt.log2(p)), kt.rsqrt(n) ** p]
    outputs = [kt.Func(f"y{at}") for at in range(len(values))]
    for output, value in zip(outputs, values, strict=True):
        output[i] = x[i, 0] + value
    algorithm = kt.Algorithm("uniforms", [x], outputs)
    kernel = Exported(algorithm)
    for width in 6, 7:
        zeros = np.zeros((1, width), "f")
        wanted = kt.compile(algorithm)(zeros, p=1.25)
        np.testing.assert_array_equal(kernel(zeros, like=wanted, params=[1.25]), wanted)


def test_indices_past_32_bits_get_wide_kernels():
    i, j = kt.dims("i j")
    x = kt.Input("x", i, j)
    kernel = Exported(one_func("far", [x], (i, j), x[i, j] + (j * j.size + i) % 1000))
    for width in 100, 70_000:
        wanted = (np.arange(width) * width + np.arange(2)[:, None]) % 1000.0
        assert (kernel(np.zeros((2, width), "f"), like=[wanted])[0] == wanted).all()


def test_each_failure_has_its_own_code(causal):
    q, k, v = qkv(1, 5, 2, 4, 4, 8, 8)
    status, (untouched,) = causal.run([q, k, v], [(q.shape, "f")])
    assert status == BAD_SIZES
    assert np.isnan(untouched).all()
    sizes = size_arguments(CAUSAL, [q, k, v]) | {"h": 2}
    for wrong in {"j": -1}, {"j": 2**40 + 1}, {"g": 0}, {"b": 2**40, "i": 2**40}:
        assert causal.status([q, k, v, untouched], (sizes | wrong).values()) == BAD_SIZES

    algorithm = embedded_window()
    staged = kt.Schedule(algorithm).distribute("u", kt.Tiles).tile("t", 8).tile("u", 8)
    staged = Exported(algorithm, schedule=staged.stage("x").distribute("t", kt.Tiles).tile("t", 8))
    table = normal(11, 5)
    for index in -1, 11:
        ids = np.array([0, 1, 2, 3, index, 5])
        assert staged.run([table, ids], [((6, 5), "f")], [1])[0] == BAD_INDEX
    # No computer has room for the stored x, so the arrays are never read.
    assert staged.status([table, ids, table], [11, 2**15, 2**40], [1]) == NO_MEMORY


def test_a_tile_that_fails_leaves_none_waiting():
    t, w = kt.dims("t w")
    table, ids = kt.Input("table", w), kt.Input("ids", t, dtype="int64")
    algorithm = one_func("looked_up", [table, ids], (), kt.sum(t, table[ids[t]]))
    kernel = Exported(
        algorithm, schedule=kt.Schedule(algorithm).distribute("t", kt.Tiles).tile("t", 4)
    )
    for place in 0, 20, 39:
        indices = np.where(np.arange(40) == place, 9, 0)
        assert kernel.run([normal(9), indices], [((), "f")], threads=4)[0] == BAD_INDEX


def test_scratch_that_cannot_be_had():
    i, j = kt.dims("i j")
    x, y = kt.Input("x", i), kt.Input("w", j)
    terms = kt.exp(x[i] * y[j])
    algorithm = one_func("outer", [x, y], i, kt.sum(j, terms / kt.sum(i, terms)))
    kernel = Exported(
        algorithm, schedule=kt.Schedule(algorithm).tile("i", 2**27), sizes=dict(i=8, j=8)
    )
    assert kernel.status([normal(1)] * 3, [2**27, 2**28]) == NO_MEMORY


def test_a_read_that_the_sizes_put_out_of_range_is_refused():
    i, n = kt.dims("i n")
    x, y = kt.Input("x", i), kt.Input("w", n)
    kernel = Exported(one_func("shifted", [x, y], i, x[i] + y[2 * i + 1]), sizes=dict(i=4, n=8))
    assert_close(kernel(normal(5), normal(10), like=[normal(5)])[0], normal(5) + normal(10)[1::2])
    assert kernel.run([normal(5), normal(9)], [((5,), "f")])[0] == BAD_SIZES


def test_the_manuals_program_builds(tmp_path):
    page = (Path(__file__).parents[2] / "docs/exporting.md").read_text()
    program = re.search(r"```c\n(// (.*?)\n.*?)```", page, re.DOTALL)
    (tmp_path / "main.c").write_text(program[1])
    kt.emit(kt.kernels.softmax(), "host", folder=tmp_path / "softmax", target=NATIVE)
    subprocess.run(f"{program[2]} && ./a.out", shell=True, cwd=tmp_path, check=True)


def test_callers_may_be_many_threads(causal):
    def check(length):
        arrays = qkv(1, 2, 1, length, length, 16, 16)
        wanted = formulas.attention(*arrays, causal=True)
        assert_close(causal(*arrays, like=[wanted], threads=2)[0], wanted)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(check, range(100, 400, 11)))


def test_names_stay_names():
    rows, cols = kt.dims("int tile")
    x = kt.Input('a"; b */ exit(1); /* \\', rows, cols)
    other = kt.Input("NULL", cols)
    y = kt.Func("kt_min")
    y[rows] = kt.sum(cols, x[rows, cols] * other[cols]) * kt.Param("sqrt") * kt.sqrt(cols.size)
    for name, function in ("exp", "exp_"), ("../my kernel", "my_kernel"), ("3?\\", "the_3_"):
        kernel = Exported(kt.Algorithm(name, [x, other], [y]))
        assert kernel.name == function
        wanted = normal(3, 4).astype("d") @ normal(4) * 6
        assert_close(kernel(normal(3, 4), normal(4), like=[wanted], params=[3])[0], wanted)


def test_two_kernels_share_a_folder_and_a_program_needs_only_libc(tmp_path, autotune, fresh_cache):
    host = kt.Machine("host")
    kt.emit(lse(), host, kt.Schedule(lse()).tile("j", 16), folder=tmp_path, target="riscv64")
    kt.emit(lse(), host, folder=tmp_path, target=NATIVE)
    flags = ["--op", "softmax", "--machine", "host", "--size", "i=8,j=64", "--budget", "0"]
    autotune(*flags, "--out", tmp_path, "--emit", NATIVE)
    (tmp_path / "main.c").write_text("""
#include "lse.h"
#include "softmax.h"
int main(void) {
  float x[2] = {0, 0}, y[2], z;
  if (lse(x, &z, 1, 2) != LSE_OK || softmax(x, y, 1, 2) != SOFTMAX_OK) return 1;
  return y[1] == 0.5f && z > 0.693f && z < 0.694f ? 0 : 2;
}
""")
    build(tmp_path, "-std=c11", "-pedantic", "-fno-openmp", "-o", tmp_path / "main")
    subprocess.run([tmp_path / "main"], check=True)
    dynamic = subprocess.run(
        ["readelf", "-d", tmp_path / "main"], capture_output=True, text=True, check=True
    )
    assert set(re.findall(r"NEEDED.*\[lib(\w+)", dynamic.stdout)) <= {"c", "m"}
    subprocess.run(["c++", "-fsyntax-only", "-x", "c++", tmp_path / "lse.h"], check=True)
