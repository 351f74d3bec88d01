"""Lesson 12: a stock PyTorch model becomes a graph, which is planned for a mesh as a whole."""

import tempfile
from pathlib import Path

import kintile as kt
import torch

layers = [torch.nn.TransformerEncoderLayer(64, 4, 128, batch_first=True) for _ in range(2)]
model, x = torch.nn.Sequential(*layers).eval(), torch.randn(1, 32, 64)

# A marked axis becomes a symbol, so the graph takes any length.
torch._dynamo.mark_dynamic(x, 1)
graph = kt.capture(model, x)

# The file holds no weights. `autotune --op model.json --mesh 3x3` would tune it.
with tempfile.TemporaryDirectory() as folder:
    graph.save(Path(folder, "model.json"))
    loaded = kt.Graph.load(Path(folder, "model.json"))

# The emulator runs the plan with values. Only the input and the result pass through DRAM.
mesh, longer = kt.Machine("dojo", mesh=(3, 3)), torch.randn(1, 48, 64)
result, report = kt.compile(loaded, mesh, weights=model.state_dict()).profile(longer)
torch.testing.assert_close(result, model(longer), atol=1e-4, rtol=1e-4)
print(report)
print("0.linear1.weight is", report.homes["0.linear1.weight"])
