"""Lesson 2: write a kernel as its formula, then schedule it, tune it and run it."""

import kintile as kt
import numpy as np

# A Gaussian smoother: each point takes a weighted mean of the samples near it.
i, j, d = kt.dims("i j d")
points, samples, values = kt.Input("points", i, d), kt.Input("samples", j, d), kt.Input("values", j)
distance, nearest, weight, mean = (
    kt.Func(name) for name in ("distance", "nearest", "weight", "mean")
)
distance[i, j] = kt.sum(d, (points[i, d] - samples[j, d]) ** 2)
nearest[i] = kt.min(j, distance[i, j])
weight[i, j] = kt.exp((nearest[i] - distance[i, j]) / kt.Param("width", default=1.0))
mean[i] = kt.sum(j, weight[i, j] * values[j]) / kt.sum(j, weight[i, j])
smooth = kt.Algorithm("smooth", inputs=[points, samples, values], outputs=[mean])

rng = np.random.default_rng(0)
arrays = [rng.standard_normal(shape, dtype=np.float32) for shape in [(200, 8), (3000, 8), (3000,)]]
wanted = kt.reference(smooth)(*arrays, width=2.0)

# With no schedule, it runs on your cores.
np.testing.assert_allclose(kt.compile(smooth)(*arrays, width=2.0), wanted, atol=1e-5)

# This schedule cuts the samples across tiles and in time. The compiler finds how to merge the
# partial means while the nearest sample is still unknown.
mesh = kt.Machine("dojo", mesh=(5, 5))
sizes = {"i": 200, "j": 3000, "d": 8}
by_hand = kt.Schedule(smooth).distribute(j, kt.Tiles).tile(i, 50).tile(j, 40)
print(kt.lower(smooth, mesh, by_hand, sizes=sizes, dtype="f32"))

tuned = kt.autotune(smooth, mesh, sizes=sizes, dtype="f32")
for schedule in (by_hand, tuned.schedule):
    result, report = kt.compile(smooth, mesh, schedule).profile(*arrays, width=2.0)
    np.testing.assert_allclose(result, wanted, atol=1e-5)
    print(schedule, report, sep="\n")
