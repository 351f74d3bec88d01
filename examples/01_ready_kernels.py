"""Lesson 1: call a ready kernel, on your cores and on an emulated mesh."""

import kintile as kt
import numpy as np

# [batch, heads, length, dim]. PyTorch tensors work the same way.
q, k, v = np.random.default_rng(0).standard_normal((3, 1, 4, 256, 64), dtype=np.float32)

on_cores = kt.attention(q, k, v, causal=True)
on_mesh = kt.attention(q, k, v, causal=True, machine=kt.Machine("dojo", mesh=(5, 5)))

# The first query sees only the first key, and a machine changes nothing but rounding.
np.testing.assert_allclose(on_cores[:, :, 0], v[:, :, 0], rtol=1e-6)
np.testing.assert_allclose(on_mesh, on_cores, atol=1e-5)
print("largest difference:", np.abs(on_mesh - on_cores).max())
