"""Lesson 13: a Flax model and its gradient as graphs, and a kernel within JAX."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import kintile as kt
import numpy as np

model = nn.MultiHeadDotProductAttention(num_heads=2)
x = jnp.asarray(np.random.default_rng(0).normal(size=(1, 40, 16)), jnp.float32)
params = model.init(jax.random.key(0), x)

# Attention arrives as products, reductions and an exponential, and leaves as one kernel.
graph = kt.capture(model.apply, params, x)
print(kt.lower(graph))
print(kt.emulate(graph, kt.Machine("dojo", mesh=(2, 2))))


def loss(params: Any) -> Any:
    return jnp.mean(jnp.asarray(model.apply(params, x)) ** 2)


# A gradient is a function like any other. It comes back nested as the parameters are.
gradient = kt.compile(kt.capture(jax.grad(loss), params))(params)
wanted = jax.jit(jax.grad(loss))(params)
jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-6), gradient, wanted)

# The other way round: XLA calls Kintile's kernel, and the kernel that Kintile derives from it.
of_keys = jax.jit(jax.grad(lambda k: kt.attention(x, k, x, causal=True).sum()))
print(of_keys(x).shape)
