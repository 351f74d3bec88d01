"""Lesson 4: store an intermediate in SRAM, save it all, and run it around a dead tile."""

import tempfile
from pathlib import Path

import kintile as kt
import numpy as np

mlp = kt.kernels.mlp()

# Calls before `stage` schedule the output. Those after it schedule the hidden layer `a`.
schedule = (
    kt.Schedule(mlp)
    .distribute("token", kt.Rows)
    .distribute("out", kt.Cols)
    .tile("hidden")
    .stage("a")
    .distribute("token", kt.Rows)
    .distribute("hidden", kt.Cols)
    .place("a", {"token": kt.Rows, "hidden": kt.Cols})
)

with tempfile.TemporaryDirectory() as folder:
    # `autotune --op mlp.json --schedule staged.json` takes these files too.
    mlp.save(Path(folder, "mlp.json"))
    schedule.save(Path(folder, "staged.json"))
    algorithm = kt.Algorithm.load(Path(folder, "mlp.json"))
    loaded = kt.Schedule.load(Path(folder, "staged.json"), algorithm)

rng = np.random.default_rng(0)
arrays = [
    rng.standard_normal(shape, dtype=np.float32) for shape in [(60, 32), (32, 128), (128, 32)]
]
wounded = kt.Machine("dojo", mesh=(5, 5), dead=[(2, 2)])
result, report = kt.compile(algorithm, wounded, loaded).profile(*arrays)

np.testing.assert_allclose(result, kt.reference(mlp)(*arrays), atol=1e-3)
assert report.dram_bytes == sum(array.nbytes for array in [*arrays, result])
print(report)
