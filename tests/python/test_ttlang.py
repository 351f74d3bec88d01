"""TT-Lang modules in Tenstorrent's simulator, against NumPy."""

import ast
import re

import kintile as kt
import ml_dtypes
import numpy as np
import pytest
import torch
from drawn.check import draw_tensix_variants, judge, scheduled
from drawn.shrink import report, shrink
from formulas import assert_close, normal
from tensix import Simulated
from tensix_cases import CASES


@pytest.mark.parametrize("name", CASES)
def test_values(name):
    case = CASES[name]
    kernel = Simulated(case.algorithm, case.mesh, case.schedule, case.sizes, case.dtype)
    inputs = case.inputs()
    if case.dtype == "bf16":
        inputs = [x.astype(ml_dtypes.bfloat16) for x in inputs]
    wanted = case.reference(*(x.astype("d") for x in inputs), **case.params)
    found = kernel(*inputs, **case.params)
    for ours, exact in zip(found, wanted if isinstance(wanted, tuple) else [wanted], strict=True):
        assert ours.dtype == inputs[0].dtype
        # Products take f32 operands, so only the result is rounded.
        rounding = 2**-8 if case.dtype == "bf16" else 0
        np.testing.assert_allclose(ours.astype("d"), exact, rounding, 1e-5 * abs(exact).max())


def simulated(name):
    case = CASES[name]
    return Simulated(case.algorithm, case.mesh, case.schedule, case.sizes, case.dtype)


def pipes_of(kernel, net):
    listed = kernel.text.split(f" {net} = _pipe_net(")[1].split("@ttl")[0].split(" = ")[0]
    return set(re.findall(r"src=(\(.*?\)), dst=(\(.*\))\)", listed))


def test_summa_has_a_multicast_for_each_row_and_column():
    kernel = simulated("summa")
    assert kernel.text.split("def operation(")[1].count("_pipe_net(") == 2
    for net, coordinate in ("a_multicast", 1), ("b_multicast", 0):
        assert sorted({eval(source)[coordinate] for source, _ in pipes_of(kernel, net)}) == [
            0,
            1,
            2,
            3,
        ]


def test_cannon_passes_each_block_round_a_ring():
    kernel = simulated("cannon")
    for net, coordinate in ("a_shift", 1), ("b_shift", 0):
        pipes = [(eval(source), eval(goal)) for source, goal in pipes_of(kernel, net)]
        assert len({source for source, _ in pipes}) == len({goal for _, goal in pipes}) == 16
        assert all(source[coordinate] == goal[coordinate] for source, goal in pipes)


def test_the_simulator_sees_a_deadlock():
    kernel = simulated("cannon")
    # Each core now waits for its neighbour's first block, instead of reading its own.
    text = kernel.text.replace("if k_step == 0", "if False").replace("if k_step >= 1", "if True")
    kernel.path.write_text(text)
    with pytest.raises(RuntimeError, match=r"(?i)deadlock"):
        Simulated.of_file(kernel.path)(*CASES["cannon"].inputs())


def test_a_module_imports_nothing_else():
    tree = ast.parse(simulated("own").text)
    imports = [node for node in ast.walk(tree) if isinstance(node, ast.Import | ast.ImportFrom)]
    assert [ast.unparse(node).split()[1] for node in imports] == ["torch", "ttl", "ttnn"]


def test_a_module_refuses_bad_calls():
    function = simulated("own").function
    a, b = torch.zeros(40, 70), torch.zeros(45, 40)
    for error, message, arguments, keywords in [
        (ValueError, r"'a' has the shape \(70, 40\), and this module is for", (a.T, b), {}),
        (TypeError, "'b' must be torch.float32, not torch.int64", (a, b.long()), {}),
        (TypeError, "'a' must be a torch.Tensor, not list", ([], b), {}),
        (TypeError, "the param 'gain' has no default", (a, b), {}),
        (TypeError, "there is no param 'gian'", (a, b), {"gian": 1}),
    ]:
        with pytest.raises(error, match=message):
            function(*arguments, **keywords)


def test_names_that_python_or_the_module_uses():
    row, lam = kt.dims("row lambda")
    first, second = kt.Input("torch", row, lam), kt.Input("device", lam)
    out = kt.Func("range")
    out[row] = kt.sum(lam, kt.exp(first[row, lam]) * second[lam]) * kt.Param("x", default=2)
    algorithm = kt.Algorithm("ttl", [first, second], [out])
    schedule = kt.Schedule(algorithm).distribute(row, kt.Rows).distribute(lam, kt.Cols)
    a, b = normal(50, 70), normal(70, seed=1)
    (found,) = Simulated(algorithm, (2, 2), schedule, {"row": 50, "lambda": 70})(a, b, x=3)
    assert_close(found, np.exp(a.astype("d")) @ b * 3, 1e-5)


def test_a_gradient():
    case = CASES["flash_causal"]
    algorithm = kt.grad(case.algorithm)
    inputs = [normal(1, 2, 70, 24, seed=seed) for seed in range(4)]
    sizes = {"h": 2, "g": 2, "i": 70, "j": 70, "d": 24, "e": 24}
    leaves = [torch.tensor(x, dtype=torch.float64, requires_grad=True) for x in inputs[:3]]
    result = torch.nn.functional.scaled_dot_product_attention(*leaves, is_causal=True)
    result.backward(torch.tensor(inputs[3], dtype=torch.float64))
    for found, leaf in zip(Simulated(algorithm, (2, 2), None, sizes)(*inputs), leaves, strict=True):
        assert_close(found, leaf.grad.numpy(), 1e-5)


@pytest.mark.parametrize("seed", range(8))
def test_drawn_programs(seed):
    for case, schedule_seed in draw_tensix_variants(seed):
        case = scheduled(case, schedule_seed)
        verdict = judge(case)
        if verdict.is_fault:
            pytest.fail(report(*shrink(case, verdict, judge, most_tries=50)), pytrace=False)
