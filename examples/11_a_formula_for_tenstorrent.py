"""Lesson 11: from a formula in Python to a program for Tenstorrent's Wormhole.

The program runs in Tenstorrent's simulator, from the package tt-lang-sim, so it needs no card.
"""

import os
import subprocess
import tempfile
from pathlib import Path

import kintile as kt

# The log-probability of a mixture: each point against every centre, and then a log-sum-exp.
i, j, d = kt.dims("i j d")
points, centres = kt.Input("points", i, d), kt.Input("centres", j, d)
s, m, y = kt.Func("s"), kt.Func("m"), kt.Func("y")
s[i, j] = kt.sum(d, points[i, d] * centres[j, d]) * kt.Param("sharpness", default=0.25)
m[i] = kt.max(j, s[i, j])
y[i] = m[i] + kt.log(kt.sum(j, kt.exp(s[i, j] - m[i])))
mixture = kt.Algorithm("mixture", inputs=[points, centres], outputs=[y])

# Each row of cores takes some points, and each column some centres. The tuner fills in the sizes.
chip, sizes = kt.Machine("wormhole", mesh=(2, 3)), {"i": 100, "j": 500, "d": 48}
grid = kt.Schedule(mixture).distribute(i, kt.Rows).distribute(j, kt.Cols).tile(j)
tuned = kt.autotune(mixture, chip, sizes, "f32", schedule=grid)
print(kt.lower(mixture, chip, tuned.schedule, sizes, "f32"))

CALLER = """
import torch
from mixture import mixture

points, centres = torch.randn(100, 48), torch.randn(500, 48)
found = mixture(points, centres, sharpness=0.5)
torch.testing.assert_close(found, (points @ centres.T * 0.5).logsumexp(1))
print("right in Tenstorrent's simulator")
"""

with tempfile.TemporaryDirectory() as folder:
    kt.emit(mixture, chip, tuned.schedule, sizes, "f32", folder=folder, target="tt-lang")

    # Each multicast and combine that was printed above has become a net of pipes.
    for line in Path(folder, "mixture.py").read_text().splitlines():
        if " = _pipe_net(" in line and "EVERY_CORE" not in line:
            print("a pipe net:", line.split()[0])

    # The module needs no Kintile. With a card, `python call.py` would run the same script.
    Path(folder, "call.py").write_text(CALLER)
    subprocess.run(
        ["tt-lang-sim", "call.py"], cwd=folder, env=os.environ | {"PYTHONPATH": folder}, check=True
    )
