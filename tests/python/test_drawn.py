"""A seeded minute of drawn programs. scripts/draw-programs runs them for longer."""

import random
from dataclasses import replace

import kintile as kt
import numpy as np
import pytest
from drawn.case import Case, Func, Input
from drawn.check import Verdict, as_list, draw_program, draw_variants, judge, scheduled
from drawn.oracle import Oracle
from drawn.shrink import report, shrink

SEEDS = range(60)
# Rare cases that longer runs have found.
FOUND = {
    "loop orders with different masks share a mapping": Case(
        dict(b=3, i=1, d5="(b.size + 1) // 2"),
        dict(x0=Input(("i", "b")), x1=Input(("d5", "i")), x2=Input(())),
        dict(f0=Func(("i", "b"), "kt.select(b <= i, x0[i, b], 0) * x2[()] * x1[b // 2, i]")),
        ("f0",),
        mode="gradient",
        machine="kt.Machine('wormhole', (1, 1))",
    ),
    "TT-Lang loads a block that is wholly out of range": Case(
        dict(k=1),
        dict(x0=Input(("k",))),
        dict(f0=Func(("k",), "kt.select(k - 2 >= 0, x0[k - 2], 0.5)")),
        ("f0",),
        machine="kt.Machine('wormhole', (3, 2))",
        exported_for={},
    ),
    "a sum is evaluated twice, and tested against its maximum": Case(
        dict(b=2, i=1, p=4, t=1),
        dict(x0=Input(("b", "p")), x1=Input(("b", "i", "p"))),
        dict(
            f0=Func(("i",), "kt.sum((p, b), x1[b, i, p] * x0[b, p])"),
            f1=Func((), "kt.max(t, f0[t])"),
        ),
        ("f1",),
        mode="gradient",
    ),
    "two loads have the same hash": Case(
        dict(b=1, i=1, j=10, k=1),
        dict(x0=Input(("k", "i", "j")), x1=Input(("j", "b")), x2=Input(())),
        dict(f0=Func(("b", "j", "i", "k"), "x0[k, i, j] * x2[()] * kt.tanh(x1[j, b])")),
        ("f0",),
        machine="kt.Machine('wormhole', (4, 1), dead=[(2, 0)])",
    ),
    "an index has a dim that its affine form lacks": Case(
        dict(b=1, k=1),
        dict(x0=Input(("b", "k")), x1=Input((), "int64", into="b")),
        dict(
            f0=Func(("k",), "x0[x1[()], k]"),
            f1=Func(("k",), "f0[k % k.size] - f0[k]"),
            f2=Func(("k",), "kt.tanh(f1[k])"),
        ),
        ("f2",),
        mode="gradient",
    ),
    "a narrow output is read by a later stage": Case(
        dict(i=9, j=40),
        dict(x0=Input(("i", "j"))),
        dict(
            f0=Func(("i",), "100 + kt.sum(j, x0[i, j])"),
            f1=Func(("i", "j"), "f0[i] - 100 + x0[i, j]"),
        ),
        ("f0", "f1"),
        calls=("stage('f0')",),
        dtype="ml_dtypes.bfloat16",
    ),
    "the parts of a sharded block arrive out of order": Case(
        dict(b=4, i=9, k=7, j=5),
        dict(x0=Input(("b", "i", "k")), x1=Input(("j", "i"))),
        dict(f0=Func(("b", "k", "j"), "kt.sum(i, x0[b, i, k] * x1[j, i])")),
        ("f0",),
        machine="kt.Machine('wse2', (2, 3), sram_bytes=2**24)",
        calls=(
            "tile('k').tile('b').distribute(['b', 'k'], kt.Cols, cyclic=True)",
            "distribute('j', kt.Groups).tile('j', 1).distribute(['j', 'b'], kt.Rows)",
            "place('x0', {'b': kt.Tiles}).place('x1', {'j': kt.Groups, 'i': kt.Cols})",
        ),
    ),
}


@pytest.mark.parametrize("seed", SEEDS)
def test_kernels_agree_with_numpy(seed):
    for case, schedule_seed in draw_variants(seed):
        case = scheduled(case, schedule_seed)
        verdict = judge(case)
        if verdict.is_fault:
            pytest.fail(report(*shrink(case, verdict, judge, most_tries=300)), pytrace=False)


@pytest.mark.parametrize("name", FOUND)
def test_cases_that_once_failed(name):
    assert judge(FOUND[name]) == Verdict("right")


def test_the_oracle_agrees_with_the_reference_and_its_slopes():
    rng, compared = np.random.default_rng(0), 0
    for seed in range(80):
        case = draw_program(random.Random(seed))
        built = case.build()
        arrays = [x.astype("d") if x.dtype.kind == "f" else x for x in built.arrays]
        oracle = Oracle(case, arrays)
        wanted = as_list(kt.reference(built.algorithm)(*arrays))
        for ours, theirs in zip(oracle.outputs(), wanted, strict=True):
            np.testing.assert_allclose(ours, theirs, atol=1e-9, err_msg=case.source())
        if oracle.is_near_a_kink or any(x.kind == "tied" for x in case.inputs.values()):
            continue
        weights = [rng.uniform(-1, 1, output.shape) for output in wanted]
        steps = [1e-7 * rng.uniform(-1, 1, x.shape) if x.dtype.kind == "f" else 0 for x in arrays]
        moved = [
            Oracle(
                case, [x + sign * d if np.any(d) else x for x, d in zip(arrays, steps, strict=True)]
            )
            for sign in (1, -1)
        ]
        ahead, behind = (dot(weights, one.outputs()) for one in moved)
        slope = dot(oracle.input_gradients(weights), [step for step in steps if np.any(step)])
        assert slope == pytest.approx((ahead - behind) / 2, rel=1e-4, abs=1e-11), case.source()
        compared += 1
    assert compared > 40


def dot(these, those):
    return sum((a * b).sum() for a, b in zip(these, those, strict=True))


def test_a_failure_shrinks_to_a_script():
    def judge_that_dislikes_cosines(case):
        try:
            case.build()
        except (NameError, TypeError, ValueError) as error:
            return Verdict("error", repr(error))
        return Verdict("wrong" if "kt.cos" in case.source() else "right")

    cases = (draw_program(random.Random(seed)) for seed in range(1000))
    large = next(case for case in cases if len(case.funcs) > 5 and "kt.cos" in case.source())
    large = replace(large, calls=("group(2, 2)",))
    small, verdict = shrink(large, Verdict("wrong"), judge_that_dislikes_cosines)
    assert (len(small.funcs), small.calls) == (1, ())
    assert set(small.call_sizes().values()) <= {1}
    names = {}
    exec(report(small, verdict), names)
    assert "cos" in str(names["algorithm"])
