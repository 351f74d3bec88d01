"""Seeded drawn programs in Triton. scripts/draw-programs --gpu runs them for longer."""

import pytest
from drawn.check import draw_gpu_variants, judge, scheduled
from drawn.shrink import report, shrink


# The three that are left out take the interpreter up to a minute each.
@pytest.mark.parametrize("seed", sorted({*range(17)} - {3, 4, 12}))
def test_modules_agree_with_numpy(seed):
    for case, schedule_seed in draw_gpu_variants(seed):
        case = scheduled(case, schedule_seed)
        verdict = judge(case)
        if verdict.is_fault:
            pytest.fail(report(*shrink(case, verdict, judge, most_tries=50)), pytrace=False)
