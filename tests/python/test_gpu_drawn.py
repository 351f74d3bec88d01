"""Seeded drawn programs in Triton. scripts/draw-programs --gpu runs them for longer."""

import pytest
from drawn.check import draw_gpu_variants, judge, scheduled
from drawn.shrink import report, shrink


@pytest.mark.parametrize("seed", range(16))
def test_modules_agree_with_numpy(seed):
    for case, schedule_seed in draw_gpu_variants(seed):
        case = scheduled(case, schedule_seed)
        verdict = judge(case)
        if verdict.is_fault:
            pytest.fail(report(*shrink(case, verdict, judge, most_tries=50)), pytrace=False)
