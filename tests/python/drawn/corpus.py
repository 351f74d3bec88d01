"""Writes seeds for the fuzzer of the file loaders, to the folder that is given."""

import sys

from drawn.check import draw_scheduled

for seed in range(60):
    built = draw_scheduled(seed).build()
    built.algorithm.save(f"{sys.argv[1]}/algorithm-{seed}.json")
    built.schedule.save(f"{sys.argv[1]}/schedule-{seed}.json")
