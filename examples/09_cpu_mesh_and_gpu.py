"""Lesson 9: one formula on your cores, on an emulated mesh and on a GPU.

With no GPU, the last part runs in Triton's interpreter, which gives values but no speed.
"""

import os
import tempfile
from pathlib import Path

import kintile as kt
import torch

has_card = torch.cuda.is_available()
if not has_card:
    os.environ["TRITON_INTERPRET"] = "1"

# Attention in a window, with a bias that grows with distance.
h, i, j, d, e = kt.dims("h i j d e")
q, k, v = kt.Input("q", h, i, d), kt.Input("k", h, j, d), kt.Input("v", h, j, e)
s, p, o = kt.Func("s"), kt.Func("p"), kt.Func("o")
score = kt.sum(d, q[h, i, d] * k[h, j, d]) * kt.rsqrt(d.size) - (i - j) / 16
s[h, i, j] = kt.select((j <= i) & (i - j < 64), score, -kt.inf)
p[h, i, j] = kt.exp(s[h, i, j] - kt.max(j, s[h, i, j]))
o[h, i, e] = kt.sum(j, p[h, i, j] / kt.sum(j, p[h, i, j]) * v[h, j, e])
nearby = kt.Algorithm("nearby", inputs=[q, k, v], outputs=[o])

inputs = torch.randn(2, 150, 32), torch.randn(2, 150, 32), torch.randn(2, 150, 32)
back = torch.arange(150)[:, None] - torch.arange(150)
bias = (-back / 16).masked_fill((back < 0) | (back >= 64), -torch.inf)
wanted = torch.nn.functional.scaled_dot_product_attention(*inputs, attn_mask=bias)

torch.testing.assert_close(kt.compile(nearby)(*inputs), wanted)
print("right on the CPU")

on_mesh, report = kt.compile(nearby, kt.Machine("dojo", mesh=(2, 2))).profile(*inputs)
torch.testing.assert_close(on_mesh, wanted)
print(f"right on the mesh, in {report.cycles} emulated cycles")

# With no machine named, a kernel runs where its tensors are. It has a gradient there too.
kernel = kt.compile(nearby, None if has_card else "h100")
leaves = [x.to("cuda" if has_card else "cpu", copy=True).requires_grad_() for x in inputs]
on_gpu = kernel(*leaves)
torch.testing.assert_close(on_gpu.cpu(), wanted)
on_gpu.sum().backward()
print("right on the GPU" if has_card else "right in Triton's interpreter")

# The same code, as a module that needs only PyTorch and Triton.
sizes = {"h": 32, "i": 8192, "j": 8192, "d": 128, "e": 128}
with tempfile.TemporaryDirectory() as folder:
    kt.emit(nearby, "h100", sizes=sizes, dtype="bf16", folder=folder, target="triton")
    print(f"nearby.py has {len((Path(folder) / 'nearby.py').read_text().splitlines())} lines")
print(kt.estimate(nearby, "h100", sizes=sizes, dtype="bf16"))
